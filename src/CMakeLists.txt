# baton_library(FOLDER [USES folder...] [GROUPS count] [PUBLIC library...] [PRIVATE library...])
# One library for each folder. A folder may use only folders before it, and the build fails if it
# includes a header of any that it does not link.
function(baton_library name)
  cmake_parse_arguments(arg "" GROUPS "USES;PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(baton_${name} STATIC ${sources})
  target_include_directories(baton_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include .)
  target_link_libraries(baton_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  set(folders ${name})
  foreach(used ${arg_USES})
    if(NOT folders_of_${used})
      message(FATAL_ERROR "${name}/ cannot use ${used}/, which comes after it")
    endif()
    target_link_libraries(baton_${name} PUBLIC baton_${used})
    list(APPEND folders ${folders_of_${used}})
  endforeach()
  list(REMOVE_DUPLICATES folders)
  set(folders_of_${name} ${folders} PARENT_SCOPE)
  list(JOIN folders | allowed)
  add_custom_command(TARGET baton_${name} PRE_LINK VERBATIM
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/${name} "-DALLOWED=baton|web|${allowed}"
      -P ${PROJECT_SOURCE_DIR}/cmake/check_includes.cmake)
  if(arg_GROUPS)
    baton_compile_together(baton_${name} ${arg_GROUPS})
  endif()
endfunction()

baton_library(base GROUPS 2 PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE spdlog::spdlog OpenSSL::Crypto CURL::libcurl ICU::uc)
target_compile_definitions(baton_base PUBLIC BATON_VERSION="${PROJECT_VERSION}")

baton_library(llama GROUPS 1 USES base PUBLIC baton::llama)
target_compile_definitions(baton_llama PRIVATE ${llama_definitions})

baton_library(jinja GROUPS 2 USES base PRIVATE ${UTF8PROC})
baton_library(grammar GROUPS 2 USES llama)
baton_library(model GROUPS 2 USES llama PRIVATE ${UTF8PROC})

# In no groups, since Highway compiles a kernel's file once for each target, by including it again.
baton_library(kernels USES llama PUBLIC hwy::hwy)
target_compile_options(baton_kernels PRIVATE $<$<AND:$<CONFIG:Development>,$<NOT:$<BOOL:${BATON_SANITIZE}>>>:-O2>)
include(${PROJECT_SOURCE_DIR}/cmake/kernels.cmake)
if(BATON_SANITIZE)
  # These tiles, unrolled and with a check at each access, take over ten minutes to optimize.
  set_source_files_properties(kernels/panel_product.cpp PROPERTIES COMPILE_DEFINITIONS BATON_UNROLL=)
endif()

baton_library(schedule GROUPS 1 USES base)
baton_library(store GROUPS 1 USES schedule PRIVATE ${XXHASH})
baton_library(stage GROUPS 2 USES model kernels schedule)
baton_library(placement GROUPS 1 USES stage)
baton_library(rpc GROUPS 1 USES stage PRIVATE baton_proto OpenSSL::SSL)
baton_library(worker GROUPS 1 USES placement rpc PRIVATE baton_proto ${XXHASH})
baton_library(head GROUPS 1 USES placement rpc store PRIVATE baton_proto)
baton_library(chat GROUPS 1 USES jinja grammar model)
baton_library(telemetry GROUPS 1 USES base
  PRIVATE opentelemetry-cpp::trace opentelemetry-cpp::otlp_grpc_exporter opentelemetry-cpp::otlp_http_exporter)
baton_library(engine GROUPS 2 USES head chat telemetry)

baton_library(http GROUPS 3 USES engine PRIVATE httplib::httplib prometheus-cpp::core)
if(CMARK AND CMARK_EXTENSIONS AND CMARK_HEADERS)
  target_link_libraries(baton_http PRIVATE ${CMARK_EXTENSIONS} ${CMARK})
  target_include_directories(baton_http SYSTEM PRIVATE ${CMARK_HEADERS})
  target_compile_definitions(baton_http PRIVATE BATON_HAS_CMARK)
else()
  message(STATUS "Without cmark-gfm, the chat page shows replies as plain text")
endif()
foreach(name index.html chat.html page.js dashboard.js machines.js chat.js conversations.js dashboard.css)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/web/${name})
  file(READ ${PROJECT_SOURCE_DIR}/web/${name} text)
  file(CONFIGURE OUTPUT web/${name}.inc CONTENT "R\"web(@text@)web\"\n" @ONLY)
endforeach()
target_include_directories(baton_http PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

baton_library(cli GROUPS 2 USES http worker PRIVATE tomlplusplus::tomlplusplus)

# The library. Its users see only include/baton, and so need none of the packages above to build.
add_library(baton_shared SHARED)
foreach(name worker ${folders_of_http})
  target_sources(baton_shared PRIVATE $<TARGET_OBJECTS:baton_${name}>)
endforeach()
target_link_libraries(baton_shared PRIVATE baton_http baton_worker)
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
