cmake_minimum_required(VERSION 3.25)
project(baton VERSION 0.1.0 LANGUAGES CXX)

option(BATON_BUILD_TESTS "Build the tests and the benchmark's tools" ${PROJECT_IS_TOP_LEVEL})
option(BATON_WARNINGS_AS_ERRORS "Stop at compiler warnings" ${PROJECT_IS_TOP_LEVEL})
set(BATON_SANITIZE "" CACHE STRING "The compiler's sanitizers, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The program and the shared library are made of the same objects.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Quick to build. src/CMakeLists.txt asks for more where a token's time goes.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(BATON_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()
if(BATON_SANITIZE)
  add_compile_options(-fsanitize=${BATON_SANITIZE} -fno-sanitize-recover=all -O1 -g1
    -fno-omit-frame-pointer -include ${PROJECT_SOURCE_DIR}/tests/sanitizers/plain_abseil.h)
  add_link_options(-fsanitize=${BATON_SANITIZE})
endif()
if(NOT APPLE)
  add_compile_options(-fno-semantic-interposition)
else()
  # libc++ before version 20 keeps std::jthread behind the flag.
  add_compile_options(-fexperimental-library)
  add_compile_definitions(_LIBCPP_DISABLE_AVAILABILITY)
endif()

find_package(Threads REQUIRED)
find_package(llama REQUIRED)
find_package(hwy 1.4 REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(httplib REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(opentelemetry-cpp CONFIG REQUIRED COMPONENTS sdk exporters_otlp_grpc exporters_otlp_http)
find_package(prometheus-cpp CONFIG REQUIRED)
find_library(XXHASH xxhash REQUIRED)
find_library(UTF8PROC utf8proc REQUIRED)
find_library(MTMD mtmd REQUIRED)

# The slices, the kernels' adoption of nodes and src/stage/llama_private.h rest on details of one
# build. Packages do not all record the build's number, but they do record ggml's version.
if(NOT GGML_VERSION VERSION_EQUAL 0.12.0)
  message(FATAL_ERROR "Baton needs llama.cpp b9222 (ggml 0.12.0), but found ggml ${GGML_VERSION}")
endif()

# Parsing headers is most of what the compiler and clang-tidy do, so they get a target's sources a
# few at a time. Names in anonymous namespaces must therefore differ within a folder. Clang's
# analyzer looks into included sources only if the file that includes them is called UnifiedSource.
function(baton_compile_together target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.(cpp|cc)$")
  set(index 0)
  foreach(source ${sources})
    math(EXPR group "${index} / 9")
    math(EXPR index "${index} + 1")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP UnifiedSource${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

add_subdirectory(proto)
add_subdirectory(src)
include(deploy/install.cmake)
if(BATON_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  # For the linters. A test builds them against the installed library.
  add_subdirectory(examples EXCLUDE_FROM_ALL)
endif()
