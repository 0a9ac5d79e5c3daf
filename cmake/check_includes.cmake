# cmake -DFOLDER=PATH -DALLOWED="a|b" -P check_includes.cmake
# Fails if a file under the folder includes one of a folder that is not allowed.
file(GLOB_RECURSE files ${FOLDER}/*)
foreach(file ${files})
  file(STRINGS ${file} lines REGEX "^#include \"[^\"]*/")
  list(FILTER lines EXCLUDE REGEX "\"(${ALLOWED})/")
  if(lines)
    message(SEND_ERROR "${file} uses a folder that src/CMakeLists.txt does not give it: ${lines}")
  endif()
endforeach()
