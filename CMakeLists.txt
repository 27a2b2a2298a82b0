cmake_minimum_required(VERSION 3.24)
project(opgraft VERSION 0.1.0 LANGUAGES CXX)

if(WIN32 AND NOT MINGW)
  message(FATAL_ERROR "For Windows, opgraft builds only with MinGW-w64. See docs/installing.md")
endif()

option(OPGRAFT_PYTHON "Build the Python module" ON)
option(OPGRAFT_TESTS "Build the C++ tests and examples" OFF)
option(OPGRAFT_IN_PLACE "Put the module, the host libraries and the SDK into python/opgraft, for development" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

include(cmake/Dependencies.cmake)
include(cmake/Unity.cmake)
include(cmake/Targets.cmake)

# What is deployed, on every system.
opgraft_add_library(platform Threads::Threads ${CMAKE_DL_LIBS})
# The linker takes whole objects, and an SDK library has no zstd to read payloads with.
opgraft_add_library(program opgraft_platform opgraft::zstd GROUPS "/src/program/(payload|describe|manifest_)")
opgraft_add_library(runtime opgraft_program GROUPS "/src/runtime/cuda/")
opgraft_add_library(sdk opgraft_runtime)

set(OPGRAFT_HOSTS onnxruntime)
opgraft_add_host(onnxruntime opgraft::onnxruntime_headers)
if(NOT WIN32)  # TensorRT calls C++ methods, and MinGW's C++ ABI is not the one that it has on Windows
  list(APPEND OPGRAFT_HOSTS tensorrt)
  opgraft_add_host(tensorrt)
endif()
include(cmake/Package.cmake)

if(WIN32)
  if(OPGRAFT_TESTS)
    add_subdirectory(tests/windows)
    add_subdirectory(examples/cpp)
  endif()
  return()
endif()

# What builds and checks models, on Linux. It is installed only as part of the Python module.
if(NOT OPGRAFT_PYTHON AND NOT OPGRAFT_TESTS)
  return()
endif()
opgraft_add_library(compiler/ir opgraft_program)
opgraft_add_library(compiler opgraft_compiler_ir GROUPS
  "/src/compiler/ops/" "/src/compiler/(emit/|anchors/|schedule/patches)"
  "/src/compiler/(model|lower|recognise|fusion|schedule)/")
opgraft_add_library(builtins opgraft_compiler)
opgraft_add_library(toolchain opgraft_program)
opgraft_add_library(emulator opgraft_runtime opgraft_toolchain)

# No launch waits for these, and a model's build is mostly NVRTC's time. Most of the rest goes to the index algebra.
opgraft_optimise(-O1 opgraft_compiler_ir opgraft_fmt)
opgraft_optimise(-Og opgraft_compiler opgraft_builtins opgraft_toolchain)

file(GLOB_RECURSE kernel_headers CONFIGURE_DEPENDS kernels/*.cuh)
opgraft_embed(opgraft_compiler opgraft::compiler kernel_header compiler/emit/kernel_headers.hpp kernels
              ${kernel_headers})
file(GLOB prelude_headers CONFIGURE_DEPENDS src/emulator/prelude/*.hpp)
opgraft_embed(opgraft_emulator opgraft::emulator prelude_header emulator/prelude_headers.hpp src/emulator/prelude
              ${prelude_headers})

if(OPGRAFT_PYTHON)
  include(cmake/Python.cmake)
endif()

if(OPGRAFT_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(examples/cpp)
endif()
