cmake_minimum_required(VERSION 3.25)
project(baton_examples LANGUAGES CXX)

if(NOT TARGET baton::baton)
  find_package(baton REQUIRED)
endif()

foreach(name generate models serve)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE baton::baton)
endforeach()
