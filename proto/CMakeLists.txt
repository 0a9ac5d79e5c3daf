add_library(baton_proto STATIC worker.proto)
target_link_libraries(baton_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(baton_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(baton_proto PRIVATE -w)
protobuf_generate(TARGET baton_proto LANGUAGE cpp)
protobuf_generate(TARGET baton_proto LANGUAGE grpc GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
