# Copies into FOLDER each library under LIBRARIES that PROGRAM loads, by the name that it is loaded
# by. The rest, such as the C library and a GPU's driver, belong to the system.
cmake_minimum_required(VERSION 3.25)
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${PROGRAM} DIRECTORIES ${LIBRARIES}
  RESOLVED_DEPENDENCIES_VAR found UNRESOLVED_DEPENDENCIES_VAR absent CONFLICTING_DEPENDENCIES_PREFIX twice)
foreach(library ${found} ${twice_FILENAMES})
  cmake_path(GET library FILENAME name)
  if(EXISTS ${LIBRARIES}/${name})
    file(REAL_PATH ${LIBRARIES}/${name} source)
    file(COPY_FILE ${source} ${FOLDER}/${name})
  endif()
endforeach()
