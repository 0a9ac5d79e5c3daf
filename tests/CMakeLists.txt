find_package(GTest REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)
include(GoogleTest)

set(zoo_dir ${PROJECT_BINARY_DIR}/zoo)
file(MAKE_DIRECTORY ${zoo_dir})
# With one expert of two, rounding can flip the router, and two right engines then differ widely.
set(made_as_gpt-oss gpt-oss --set expert_used_count=2)
set(made_as_qwen35+mtp qwen35 --mtp)
set(made_as_qwen35moe+mtp qwen35moe --mtp --set expert_used_count=2)
set(made_as_gemma4 gemma4 --assistant ${zoo_dir}/gemma4+assistant.gguf)
set(made_as_llama+quick quick --set context_length=16384)
set(made_as_t5 t5 --set context_length=256)
# Its first two layers each take a further part of an image's rows.
set(made_as_qwen3vl qwen3vl --set n_deepstack_layers=2)
# Today's models, each also with a prediction layer if it has one. Older builds of llama.cpp know few.
set(todays deepseek4 qwen4exp glm5-next glm-dsa kimi-k3 hy_v4 minimax-m3 gemma3n gemma4 rwkv7)
foreach(name deepseek4 qwen4exp glm5-next glm-dsa)
  set(made_as_${name}+mtp ${name} --mtp)
  list(APPEND todays ${name}+mtp)
endforeach()
# A tensor's values follow from its name, so a shallower model is the start of the deeper one.
foreach(name llama gemma3 qwen35 deepseek2)
  set(made_as_${name}+draft ${name} --layers 8)
endforeach()
# For groups. With two KV heads, a larger group divides the heads of each.
foreach(name llama qwen3 gemma3)
  set(made_as_${name}+heads ${name} --layers 4 --kv-heads 4)
  list(APPEND with_heads ${name}+heads)
endforeach()
foreach(name qwen3moe qwen35moe gpt-oss deepseek2)
  set(made_as_${name}+heads ${name} --layers 4 --kv-heads 2 --set expert_used_count=2)
  list(APPEND with_heads ${name}+heads)
endforeach()
list(APPEND made_as_qwen35moe+heads --mtp)
foreach(name llama llama+tied llama+experts qwen2 qwen3 gpt2 gemma3 gemma3+27b gpt-oss mamba2 qwen35
    t5 qwen35+mtp qwen35moe+mtp llama+draft gemma3+draft qwen35+draft llama+quick
    qwen2vl qwen3vl deepseek2 deepseek2+draft ${todays} ${with_heads})
  if(NOT made_as_${name})
    set(made_as_${name} ${name})
  endif()
  list(INSERT made_as_${name} 1 ${zoo_dir}/${name}.gguf)
  add_custom_command(OUTPUT ${zoo_dir}/${name}.gguf
    COMMAND Python::Interpreter zoo/make_model.py ${made_as_${name}}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS zoo/make_model.py zoo/architectures.json)
  list(APPEND zoo_models ${zoo_dir}/${name}.gguf)
endforeach()
foreach(name gemma3 qwen2vl)
  add_custom_command(OUTPUT ${zoo_dir}/${name}+mmproj.gguf
    COMMAND Python::Interpreter zoo/make_projector.py ${name} ${zoo_dir}/${name}+mmproj.gguf
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS zoo/make_projector.py zoo/make_model.py)
  list(APPEND zoo_models ${zoo_dir}/${name}+mmproj.gguf)
endforeach()
add_custom_target(zoo ALL DEPENDS ${zoo_models})

add_executable(baton_schema tools/schema.cpp)
target_link_libraries(baton_schema PRIVATE baton_grammar)

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp support/*.cpp)
add_executable(baton_tests ${sources})
target_include_directories(baton_tests PRIVATE .)
target_compile_definitions(baton_tests PRIVATE BATON_ZOO_DIR="${zoo_dir}"
  BATON_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(baton_tests PRIVATE baton_engine baton_worker baton_proto GTest::gmock GTest::gtest_main)
add_dependencies(baton_tests zoo)
baton_compile_together(baton_tests 4)
# OpenMP's idle threads otherwise spin, and starve the test next door.
gtest_discover_tests(baton_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
  PROPERTIES TIMEOUT 300 ENVIRONMENT OMP_WAIT_POLICY=passive)

foreach(tool logits sweep)
  add_executable(baton_${tool} tools/${tool}.cpp)
  target_link_libraries(baton_${tool} PRIVATE baton_stage)
endforeach()

add_executable(baton_render tools/render.cpp)
target_link_libraries(baton_render PRIVATE baton_jinja)
