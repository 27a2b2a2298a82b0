# The driver and its libraries are for the Python tests in tests/python/tensorrt_plugin.

add_executable(tensorrt_driver driver.cpp engine.cpp machine.cpp)
target_include_directories(tensorrt_driver PRIVATE ${PROJECT_SOURCE_DIR}/tests/cpp)
target_link_libraries(tensorrt_driver PRIVATE opgraft_emulator)
target_compile_options(tensorrt_driver PRIVATE -O0)
opgraft_compile_in_groups(tensorrt_driver engine.cpp)  # which has a using-directive

# The shipped library's own objects, but for the one that finds the GPU.
set(graft_objects $<FILTER:$<TARGET_OBJECTS:opgraft_tensorrt_grafts>,EXCLUDE,/device\\.cpp\\.o$>)
add_library(tensorrt_emulated MODULE emulated_device.cpp ${graft_objects})
target_link_libraries(tensorrt_emulated PRIVATE opgraft_tensorrt_adapter)
target_link_options(tensorrt_emulated PRIVATE LINKER:--exclude-libs,ALL)

opgraft_add_operator_library(tensorrt_operators operators.cpp)
target_compile_options(tensorrt_operators PRIVATE -O0)

add_library(nvinfer_alias SHARED nvinfer_alias.cpp)
target_link_libraries(nvinfer_alias PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(nvinfer_alias PROPERTIES OUTPUT_NAME nvinfer SOVERSION 11)

add_library(mock_cudnn SHARED mock_cudnn.cpp)
set_target_properties(mock_cudnn PROPERTIES OUTPUT_NAME cudnn SOVERSION 9 LIBRARY_OUTPUT_DIRECTORY mock_cudnn)

add_executable(tensorrt_test
  cudnn_layer_test.cpp graft_layer_test.cpp scratch_bound_test.cpp $<TARGET_OBJECTS:opgraft_tensorrt_grafts>)
# Nothing calls the mocks by name: the library finds them loaded.
target_link_options(tensorrt_test PRIVATE LINKER:--no-as-needed)
target_link_libraries(tensorrt_test PRIVATE opgraft_tensorrt_adapter mock_cuda mock_cudnn)
opgraft_add_test(tensorrt_test)

# To choose a release, set OPGRAFT_TENSORRT_HEADERS to its include folder.
find_path(OPGRAFT_TENSORRT_HEADERS NvInferRuntime.h PATHS ENV TENSORRT_ROOT PATH_SUFFIXES include)
find_path(OPGRAFT_CUDA_HEADERS cuda.h PATHS /usr/local/cuda/include ENV CUDA_HOME PATH_SUFFIXES include)
if(OPGRAFT_TENSORRT_HEADERS AND OPGRAFT_CUDA_HEADERS)
  add_executable(nvidia_headers_test nvidia_headers_test.cpp)
  target_include_directories(nvidia_headers_test SYSTEM PRIVATE ${OPGRAFT_TENSORRT_HEADERS} ${OPGRAFT_CUDA_HEADERS})
  target_link_libraries(nvidia_headers_test PRIVATE opgraft_program ${CMAKE_DL_LIBS})
  target_compile_options(nvidia_headers_test PRIVATE -Wno-deprecated-declarations)
  target_compile_definitions(nvidia_headers_test PRIVATE
    OPGRAFT_TEST_GRAFTS="$<TARGET_FILE:opgraft_tensorrt>" OPGRAFT_TEST_OPERATORS="$<TARGET_FILE:tensorrt_operators>")
  target_link_options(nvidia_headers_test PRIVATE
    LINKER:--export-dynamic-symbol=getPluginRegistry LINKER:--export-dynamic-symbol=getInferLibVersion)
  add_dependencies(nvidia_headers_test opgraft_tensorrt tensorrt_operators)
  opgraft_add_test(nvidia_headers_test)
endif()
