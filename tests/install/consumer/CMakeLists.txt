# A user's project. test_cmake_package.py copies it out of the checkout, with the example custom_op inside.
cmake_minimum_required(VERSION 3.24)
project(consumer CXX)

find_package(opgraft 0.1 REQUIRED)
add_subdirectory(custom_op)

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE opgraft::onnxruntime)
file(GENERATE OUTPUT libraries.txt CONTENT "$<TARGET_FILE:opgraft::onnxruntime>\n$<TARGET_FILE:opgraft::tensorrt>")
