# The kernels and their tests alone, for scripts/test-arm. DEBIAN is the usr folder of Debian's
# packages for Arm.
cmake_minimum_required(VERSION 3.25)
project(baton_arm LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)

set(root ${PROJECT_SOURCE_DIR}/../..)
set(BATON_LLAMA_PREFIX ${DEBIAN} CACHE PATH "")
set(BATON_LLAMA_RUNTIME ${DEBIAN}/lib/${CMAKE_LIBRARY_ARCHITECTURE} CACHE PATH "")
set(other_libraries ${BATON_LLAMA_RUNTIME})
include(${root}/cmake/llama.cmake)
add_link_options(LINKER:--gc-sections)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Werror
  -ffunction-sections -idirafter${DEBIAN}/include)
add_compile_definitions(FMT_HEADER_ONLY ${llama_definitions})
include_directories(${root}/include ${root}/src ${root}/tests)

file(GLOB sources CONFIGURE_DEPENDS ${root}/src/kernels/*.cpp)
add_library(baton_kernels STATIC ${sources})
target_compile_options(baton_kernels PRIVATE -O2)
target_link_libraries(baton_kernels PUBLIC baton::llama ${BATON_LLAMA_RUNTIME}/libhwy.so)
include(${root}/cmake/kernels.cmake)

set(google ${DEBIAN}/src/googletest)
file(GLOB sources CONFIGURE_DEPENDS ${root}/tests/kernels/*.cpp ${root}/tests/support/kernel_rig.cpp
  ${root}/src/llama/*.cpp ${root}/src/base/log.cpp ${root}/src/base/memory.cpp ${root}/src/base/text.cpp
  ${google}/*/src/*-all.cc ${google}/googletest/src/gtest_main.cc)
add_executable(baton_kernel_tests ${sources})
target_compile_options(baton_kernel_tests PRIVATE -O1)
target_compile_definitions(baton_kernel_tests PRIVATE BATON_ZOO_DIR="")
target_include_directories(baton_kernel_tests SYSTEM PRIVATE
  ${google}/googletest ${google}/googletest/include ${google}/googlemock ${google}/googlemock/include)
target_link_libraries(baton_kernel_tests PRIVATE baton_kernels)
