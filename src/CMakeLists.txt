# One library for each folder. Each may use only those before it.
function(baton_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(baton_${name} STATIC ${sources})
  target_include_directories(baton_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include .)
  target_link_libraries(baton_${name} ${ARGN})
  # Highway compiles a kernel's file once for each target, by including it again.
  if(NOT name STREQUAL kernels)
    baton_compile_together(baton_${name})
  endif()
endfunction()

baton_library(base PUBLIC fmt::fmt Threads::Threads PRIVATE spdlog::spdlog OpenSSL::Crypto CURL::libcurl)
target_compile_definitions(baton_base PUBLIC BATON_VERSION="${PROJECT_VERSION}")

baton_library(llama PUBLIC baton_base baton::llama)
target_compile_definitions(baton_llama PRIVATE ${llama_definitions})

baton_library(model PUBLIC baton_llama PRIVATE nlohmann_json::nlohmann_json ${UTF8PROC})

baton_library(kernels PUBLIC baton_base ggml::ggml hwy::hwy)
# The kernels keep vectors in arrays, which rules out SVE and RVV. The other targets that are left
# out add nothing that the kernels use.
target_compile_definitions(baton_kernels PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_ALL_SVE|HWY_RVV|HWY_SSSE3|HWY_SSE4|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")
# Only the multiply-adds that the source asks for, so that every tile shape rounds alike.
target_compile_options(baton_kernels PRIVATE -ffp-contract=off)
if(BATON_SANITIZE)
  # These tiles, unrolled and with a check at each access, take over ten minutes to optimize.
  set_source_files_properties(kernels/panel_product.cpp PROPERTIES COMPILE_DEFINITIONS BATON_UNROLL=)
endif()

baton_library(stage PUBLIC baton_model baton_kernels)
baton_library(schedule PUBLIC baton_base)
baton_library(cluster PUBLIC baton_stage baton_schedule PRIVATE baton_proto ${XXHASH})
baton_library(chat PUBLIC baton_model nlohmann_json::nlohmann_json)
baton_library(telemetry PUBLIC baton_base PRIVATE nlohmann_json::nlohmann_json
  opentelemetry-cpp::trace opentelemetry-cpp::otlp_grpc_exporter opentelemetry-cpp::otlp_http_exporter)
baton_library(engine PUBLIC baton_cluster baton_chat baton_telemetry)

foreach(name base kernels stage schedule engine)
  if(NOT BATON_SANITIZE)
    target_compile_options(baton_${name} PRIVATE $<$<CONFIG:Release>:-O2>)
  endif()
endforeach()

baton_library(http PUBLIC baton_engine
  PRIVATE httplib::httplib nlohmann_json::nlohmann_json prometheus-cpp::core)
foreach(name index.html dashboard.js dashboard.css)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/web/${name})
  file(READ ${PROJECT_SOURCE_DIR}/web/${name} text)
  file(CONFIGURE OUTPUT web/${name}.inc CONTENT "R\"web(@text@)web\"\n" @ONLY)
endforeach()
target_include_directories(baton_http PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

baton_library(cli PUBLIC baton_http PRIVATE tomlplusplus::tomlplusplus nlohmann_json::nlohmann_json)

# The library. Its users see only include/baton, and so need none of the packages above to build.
add_library(baton_shared SHARED)
foreach(name base llama model kernels stage schedule cluster chat telemetry engine http)
  target_sources(baton_shared PRIVATE $<TARGET_OBJECTS:baton_${name}>)
endforeach()
target_link_libraries(baton_shared PRIVATE baton_http)
target_compile_features(baton_shared PUBLIC cxx_std_20)
target_include_directories(baton_shared PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
set_target_properties(baton_shared PROPERTIES OUTPUT_NAME baton EXPORT_NAME baton
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
add_library(baton::baton ALIAS baton_shared)

add_executable(baton cli/main.cpp)
target_link_libraries(baton PRIVATE baton_cli)

# Neither is built on a llama.cpp that fails this.
add_executable(baton_self_test self_test/main.cpp)
target_link_libraries(baton_self_test PRIVATE baton_stage)
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(OUTPUT self_test.passed
    COMMAND baton_self_test self_test.gguf
    COMMAND ${CMAKE_COMMAND} -E touch self_test.passed
    DEPENDS baton_self_test
    COMMENT "Splitting a model on llama.cpp ${llama_build}")
  add_custom_target(self_test DEPENDS self_test.passed)
  add_dependencies(baton self_test)
  add_dependencies(baton_shared self_test)
endif()

if(NOT APPLE)
  foreach(target baton baton_shared)
    target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  endforeach()
endif()
