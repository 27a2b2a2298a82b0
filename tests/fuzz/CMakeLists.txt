# A project of its own, because libFuzzer needs Clang and the emulator needs GCC. The script `run` builds it.
cmake_minimum_required(VERSION 3.24)
project(opgraft_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

get_filename_component(root ../.. ABSOLUTE)
include(${root}/cmake/Dependencies.cmake)
include(${root}/cmake/Unity.cmake)

set(src ${root}/src)
file(GLOB sources CONFIGURE_DEPENDS *.cpp ${src}/program/*.cpp)
set(runtime arguments faults fitted_plan frame nan_fill nvtx operator program_operator replays status_words step)
set(tensorrt saved_layer grafts/interval grafts/scratch_bound)
list(TRANSFORM runtime REPLACE ".+" "${src}/runtime/\\0.cpp")
list(TRANSFORM tensorrt REPLACE ".+" "${src}/hosts/tensorrt/\\0.cpp")
set(platform ${src}/platform/linux/environment.cpp ${src}/platform/linux/shared_library.cpp)

add_executable(fuzzer ${sources} ${platform} ${runtime} ${tensorrt})
target_include_directories(fuzzer PRIVATE ${root}/include ${src} ${root}/tests ${root}/tests/cpp)
target_link_libraries(fuzzer PRIVATE opgraft::fmt opgraft::json opgraft::zstd ${CMAKE_DL_LIBS})
target_compile_definitions(fuzzer PRIVATE OPGRAFT_VERSION="fuzzed" _GLIBCXX_ASSERTIONS)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzzer PRIVATE
  ${sanitizers} -gline-tables-only -fsanitize-coverage-allowlist=${PROJECT_SOURCE_DIR}/coverage.txt)
# Where the kernel randomises 32 bits of an address, it may load a PIE where ASan before Clang 17 has its heap.
target_link_options(fuzzer PRIVATE ${sanitizers} -no-pie)
opgraft_compile_in_groups(fuzzer "/src/program/" "/src/runtime/" "/src/")
