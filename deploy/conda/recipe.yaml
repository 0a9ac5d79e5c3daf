# From the checkout's root: rattler-build build --recipe deploy/conda --output-dir build/conda
package:
  name: baton
  version: 0.1.0

source:
  path: ../..

build:
  script:
    - cmake -S . -B out -G Ninja ${CMAKE_ARGS} -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=$PREFIX -DBATON_BUILD_TESTS=OFF -DBATON_WARNINGS_AS_ERRORS=OFF
    - cmake --build out --parallel $CPU_COUNT --target install

requirements:
  build:
    - cxx-compiler
    - cmake >=3.25
    - ninja
  host:
    - llama.cpp ==9222
    - libhwy 1.4.*
    - libgrpc 1.82.*
    - libprotobuf
    - libabseil
    - cpp-httplib 0.43.*
    - nlohmann_json 3.12.*
    - tomlplusplus 3.3.*
    - spdlog 1.17.*
    - fmt 12.1.*
    - libcurl 8.*
    - openssl 3.*
    - icu
    - zlib
    - zstd
    - xxhash 0.8.*
    - libutf8proc 2.*
    - libopentelemetry-cpp 1.27.*
    - prometheus-cpp 1.3.*
    - if: linux and x86_64
      then: cmark-gfm
  # The rest follow from the host's packages. Any of llama.cpp's builds will do: cpu or cuda.
  run:
    - llama.cpp ==9222
    - if: linux
      then: libstdcxx >=15
    - if: linux and x86_64
      then: cmark-gfm

tests:
  - script:
      - baton --version
      - test -f $PREFIX/lib/cmake/baton/batonConfig.cmake

about:
  summary: Runs one language model across several machines, behind an OpenAI-compatible API
  license: MIT
  license_file: LICENSE
