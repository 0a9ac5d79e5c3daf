# Finds llama.cpp, and works out what src/llama/ must know about it. Defines the target baton::llama.
# `other_libraries` is the folder of the other shared libraries.

set(BATON_LLAMA_PREFIX "" CACHE PATH "An installed llama.cpp to use in place of the one that is found")
set(BATON_LLAMA_RUNTIME "" CACHE PATH "A folder with a newer C library and loader that it needs")

# Packages do not all record llama.cpp's build number, but they do record ggml's version.
set(oldest_ggml 0.12.0) # llama.cpp b9222
set(first_untested_ggml 0.28.0) # llama.cpp 0.7.0 has 0.27

set(usual_prefixes ${CMAKE_PREFIX_PATH})
if(BATON_LLAMA_PREFIX)
  # Its own files then find the rest there. Homebrew keeps ggml in a package beside it.
  set(CMAKE_PREFIX_PATH ${BATON_LLAMA_PREFIX}/../ggml)
  file(GLOB folders ${BATON_LLAMA_PREFIX}/lib*/cmake/llama ${BATON_LLAMA_PREFIX}/lib/*/cmake/llama)
  find_package(llama QUIET PATHS ${folders} NO_DEFAULT_PATH)
  if(NOT llama_FOUND)
    message(FATAL_ERROR "${BATON_LLAMA_PREFIX} has no lib/cmake/llama, so no llama.cpp is installed there")
  endif()
else()
  find_package(llama REQUIRED)
endif()
set(CMAKE_PREFIX_PATH ${usual_prefixes})
get_target_property(ggml_library ggml::ggml IMPORTED_LOCATION)
cmake_path(GET ggml_library PARENT_PATH ggml_lib_dir)
find_library(MTMD mtmd REQUIRED PATHS ${LLAMA_LIB_DIR} NO_DEFAULT_PATH)

file(GLOB conda_record ${LLAMA_LIB_DIR}/../conda-meta/llama.cpp-[0-9]*.json)
if(LLAMA_VERSION VERSION_GREATER_EQUAL 0.1)
  set(llama_build "${LLAMA_VERSION} (b${LLAMA_BUILD_NUMBER})")
elseif(conda_record MATCHES "/llama\\.cpp-([0-9]+)-[^/]*$")
  set(llama_build b${CMAKE_MATCH_1})
elseif(LLAMA_BUILD_NUMBER GREATER 1)
  set(llama_build b${LLAMA_BUILD_NUMBER})
else()
  set(llama_build "with ggml ${GGML_VERSION}")
endif()
if(GGML_VERSION VERSION_LESS oldest_ggml)
  message(FATAL_ERROR "Baton needs llama.cpp b9222 or later, but found llama.cpp ${llama_build}")
elseif(GGML_VERSION VERSION_GREATER_EQUAL first_untested_ggml)
  message(WARNING "llama.cpp ${llama_build} is newer than 0.7.0, the last that Baton was tested on. "
    "It is used if it passes the self-test; check your model's split with `baton verify`.")
endif()

add_library(baton::llama INTERFACE IMPORTED)
target_link_libraries(baton::llama INTERFACE llama ${MTMD})
set(llama_definitions BATON_LLAMA_NAME="${llama_build}" BATON_GGML_VERSION="${GGML_VERSION}")

if(GGML_BACKEND_DL)
  cmake_path(GET GGML_BACKEND_DIR FILENAME last_part)
  file(GLOB cpu_back_ends ${ggml_lib_dir}/ggml/${last_part}/libggml-cpu* ${GGML_BACKEND_DIR}/libggml-cpu*
    ${ggml_lib_dir}/libggml-cpu* ${ggml_lib_dir}/../bin/libggml-cpu*)
  if(NOT cpu_back_ends)
    message(FATAL_ERROR "The back ends of llama.cpp ${llama_build} are plug-ins, and none was found")
  endif()
  list(GET cpu_back_ends 0 cpu_back_end)
  cmake_path(GET cpu_back_end PARENT_PATH back_end_dir)
  list(APPEND llama_definitions BATON_GGML_BACKENDS="${back_end_dir}")
endif()

# The headers that declare this function are not installed, so only the library tells its name.
file(STRINGS ${llama_LIBRARY} has_nextn LIMIT_COUNT 1 REGEX llama_set_embeddings_nextn)
if(has_nextn)
  list(APPEND llama_definitions BATON_LLAMA_HAS_NEXTN)
endif()

# link_files(FOLDER PATTERN...): makes the folder hold a link to each file that matches.
function(link_files folder)
  file(GLOB files ${ARGN})
  file(MAKE_DIRECTORY ${folder})
  foreach(file ${files})
    cmake_path(GET file FILENAME name)
    file(CREATE_LINK ${file} ${folder}/${name} SYMBOLIC)
  endforeach()
endfunction()

# That llama.cpp must hide the environment's, and nothing else in its prefix may hide anything.
if(BATON_LLAMA_PREFIX)
  set(chosen ${PROJECT_BINARY_DIR}/llama)
  link_files(${chosen}/include ${GGML_INCLUDE_DIR}/gg[mu]* ${LLAMA_INCLUDE_DIR}/llama* ${LLAMA_INCLUDE_DIR}/mtmd*)
  link_files(${chosen}/lib ${ggml_lib_dir}/libggml* ${LLAMA_LIB_DIR}/libllama.* ${LLAMA_LIB_DIR}/libmtmd.*)
  include_directories(BEFORE SYSTEM ${chosen}/include)
  set_target_properties(llama ggml::ggml PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "")
  set(CMAKE_SKIP_RPATH ON)
  add_link_options(LINKER:-rpath,${chosen}/lib,-rpath,${other_libraries})
endif()
if(BATON_LLAMA_RUNTIME)
  set(runtime c m mvec dl rt pthread util resolv stdc++ gcc_s gomp)
  list(TRANSFORM runtime REPLACE ".+" "${BATON_LLAMA_RUNTIME}/lib\\0.so.[0-9]")
  link_files(${chosen}/lib ${runtime})
  file(GLOB loader ${BATON_LLAMA_RUNTIME}/ld-linux-*)
  # Only the older kind of search path is passed on to the libraries' own libraries.
  add_link_options(LINKER:--dynamic-linker=${loader},--allow-shlib-undefined,--disable-new-dtags)
endif()
