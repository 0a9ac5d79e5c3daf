find_package(GTest REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)
include(GoogleTest)

set(zoo_dir ${PROJECT_BINARY_DIR}/zoo)
file(MAKE_DIRECTORY ${zoo_dir})
# With one expert of two, rounding can flip the router, and two right engines then differ widely.
set(flags_for_gpt-oss --set expert_used_count=2)
foreach(name llama llama+tied llama+experts qwen2 qwen3 gpt2 gemma3 gemma3+27b gpt-oss mamba2 qwen35
    t5)
  add_custom_command(OUTPUT ${zoo_dir}/${name}.gguf
    COMMAND Python::Interpreter zoo/make_model.py ${name} ${zoo_dir}/${name}.gguf ${flags_for_${name}}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS zoo/make_model.py zoo/architectures.json)
  list(APPEND zoo_models ${zoo_dir}/${name}.gguf)
endforeach()
add_custom_target(zoo ALL DEPENDS ${zoo_models})

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp support/*.cpp)
add_executable(baton_tests ${sources})
target_include_directories(baton_tests PRIVATE .)
target_compile_definitions(baton_tests PRIVATE BATON_ZOO_DIR="${zoo_dir}")
target_link_libraries(baton_tests PRIVATE baton_engine baton_proto GTest::gmock GTest::gtest_main)
add_dependencies(baton_tests zoo)
gtest_discover_tests(baton_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)

add_executable(baton_logits tools/logits.cpp)
target_link_libraries(baton_logits PRIVATE baton_stage)
