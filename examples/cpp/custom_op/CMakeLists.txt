cmake_minimum_required(VERSION 3.24)
project(custom_op CXX)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
endif()

find_package(opgraft 0.1 REQUIRED)
opgraft_add_operator_library(custom_op operators.cpp kernels.cu)
