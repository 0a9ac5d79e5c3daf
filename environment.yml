# Everything that Baton needs to build, run and test. `./run serve` installs the first two groups
# into .env, and `./run test` the rest. They swap llama.cpp's `cpu*` build for `cuda*` beside an NVIDIA
# card; on Apple silicon it has Metal. Its range is from b9222, to which `./run` falls back, to
# 0.7.0.
name: baton
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Libraries
  - llama.cpp >=9222,<=11669 cpu*
  - libhwy=1.4
  - libgrpc=1.82
  - libprotobuf
  - cpp-httplib=0.43
  - nlohmann_json=3.12
  - tomlplusplus=3.3
  - spdlog=1.17
  - fmt=12.1
  - libcurl=8
  - openssl=3
  - icu
  - zstd
  - xxhash=0.8
  - libutf8proc=2
  - libopentelemetry-cpp=1.27
  - prometheus-cpp=1.3
  - cmark-gfm
  # Build
  - cxx-compiler
  - cmake>=3.25
  - ninja
  # Tests and benchmarks
  - gtest=1.17
  - gmock=1.17
  - python=3.11
  - pytest>=8
  - pytest-xdist
  - numpy=2
  - openai>=2
  - anthropic
  - ollama-python
  - pydantic>=2
  - jinja2=3.1
  - jsonschema
  - pyyaml
  - psutil
  - tokenizers
  - pillow
  - prometheus_client
  - opentelemetry-proto
  - selenium
  # Linters
  - clang-tools=22
  - clang=22
  - ruff=0.16
  - mypy=2
