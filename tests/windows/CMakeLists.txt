# The C++ tests that run under Wine: this folder's, and of tests/cpp those of the hosts and of 64-bit arithmetic.

set(googletest /usr/src/googletest CACHE PATH "GoogleTest's source, since no package has it built for MinGW")
add_library(googletest STATIC
  ${googletest}/googletest/src/gtest-all.cc
  ${googletest}/googlemock/src/gmock-all.cc
  ${googletest}/googlemock/src/gmock_main.cc)
foreach(part googletest googlemock)
  target_include_directories(googletest SYSTEM PUBLIC ${googletest}/${part}/include PRIVATE ${googletest}/${part})
endforeach()

set(linux_tests ${PROJECT_SOURCE_DIR}/tests/cpp)
add_library(mock_cuda SHARED ${linux_tests}/hosts/mock_cuda.cpp)
set_target_properties(mock_cuda PROPERTIES PREFIX "" OUTPUT_NAME nvcuda)
target_link_options(mock_cuda PRIVATE LINKER:--exclude-libs,ALL)  # it marks nothing, so all else is exported

opgraft_add_operator_library(test_operators ${linux_tests}/sdk/test_operators.cpp)

set(shared_sources
  hosts/cuda_device_test.cpp hosts/driver_declarations_test.cpp hosts/onnxruntime_test.cpp hosts/pretend_cuda_host.cpp
  program/evaluation_test.cpp runtime/divider_test.cpp)
list(TRANSFORM shared_sources PREPEND ${linux_tests}/)
add_executable(windows_test platform_test.cpp stored_payloads_test.cpp ${shared_sources})
target_include_directories(windows_test PRIVATE ${linux_tests})
target_link_libraries(windows_test PRIVATE
  opgraft_runtime opgraft_onnxruntime opgraft::onnxruntime_headers mock_cuda googletest)
# Both are in the folder that the test runs in.
target_compile_definitions(windows_test PRIVATE
  OPGRAFT_TEST_ONNXRUNTIME="onnxruntime.dll" OPGRAFT_TEST_OPERATORS="test_operators.dll")

# NVIDIA has one cuda.h for both systems. Compiled here, it gives the sizes and offsets that Windows has.
find_path(OPGRAFT_CUDA_HEADERS cuda.h PATHS /usr/local/cuda/include NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
if(OPGRAFT_CUDA_HEADERS)
  target_include_directories(windows_test SYSTEM PRIVATE ${OPGRAFT_CUDA_HEADERS})
endif()

foreach(target googletest mock_cuda test_operators windows_test)
  target_compile_options(${target} PRIVATE -O0 -Wa,-mbig-obj)
  target_link_options(${target} PRIVATE -static)
endforeach()
