cmake_minimum_required(VERSION 3.24)
project(gallery LANGUAGES CXX)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  set_source_files_properties(operators.cpp PROPERTIES LANGUAGE CUDA)
endif()

find_package(opgraft REQUIRED)
opgraft_add_operator_library(gallery operators.cpp)
