# These tests link to the mock, so opening "libcuda.so.1" finds it even on a machine with a real driver.
add_library(mock_cuda SHARED mock_cuda.cpp)
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_executable(hosts_test cuda_device_test.cpp driver_declarations_test.cpp onnxruntime_test.cpp pretend_cuda_host.cpp
               replays_test.cpp)
target_link_libraries(hosts_test PRIVATE opgraft_runtime opgraft_onnxruntime opgraft::onnxruntime_headers mock_cuda)
target_compile_definitions(hosts_test PRIVATE OPGRAFT_TEST_OPERATORS="$<TARGET_FILE:test_operators>")
add_dependencies(hosts_test test_operators)
opgraft_add_test(hosts_test onnxruntime_test.cpp)  # it declares functions of cuda.h, which another file includes

find_path(OPGRAFT_CUDA_HEADERS cuda.h PATHS /usr/local/cuda/include ENV CUDA_HOME PATH_SUFFIXES include)
if(OPGRAFT_CUDA_HEADERS)
  target_include_directories(hosts_test SYSTEM PRIVATE ${OPGRAFT_CUDA_HEADERS})
endif()

# ONNX Runtime's Python package carries the C library.
find_package(Python REQUIRED COMPONENTS Interpreter)
file(GLOB onnxruntime_library CONFIGURE_DEPENDS ${Python_SITEARCH}/onnxruntime/capi/libonnxruntime.so.*)
if(NOT onnxruntime_library)
  message(FATAL_ERROR "The tests need onnxruntime: run `${Python_EXECUTABLE} -m pip install onnxruntime`")
endif()
target_compile_definitions(hosts_test PRIVATE OPGRAFT_TEST_ONNXRUNTIME="${onnxruntime_library}")
