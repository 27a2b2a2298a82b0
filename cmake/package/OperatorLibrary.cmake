# opgraft_add_operator_library(<target> <source>...)
#
# A shared library that gives ONNX Runtime and TensorRT the operators of opgraft::define_operators(). Where the project
# has enabled CUDA, the sources see OPGRAFT_WITH_CUDA defined. Elsewhere the .cu files are left out. A Windows DLL
# serves only ONNX Runtime.
function(opgraft_add_operator_library target)
  set(sources ${ARGN})
  if(NOT CMAKE_CUDA_COMPILER_LOADED AND sources MATCHES "\\.cu(;|$)")
    message(STATUS "${target}: CUDA is not enabled, so its .cu files are left out")
    list(FILTER sources EXCLUDE REGEX "\\.cu$")
  endif()

  add_library(${target} SHARED ${sources})
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  target_compile_features(${target} PRIVATE cxx_std_20)
  if(CMAKE_CUDA_COMPILER_LOADED)
    if(CMAKE_CUDA_COMPILER_ID STREQUAL "NVIDIA" AND CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
      message(FATAL_ERROR "${target} needs C++20, and so nvcc 12 or newer, but this is ${CMAKE_CUDA_COMPILER_VERSION}")
    elseif(cuda_std_20 IN_LIST CMAKE_CUDA_COMPILE_FEATURES)
      target_compile_features(${target} PRIVATE cuda_std_20)
    else()  # CMake before 3.25.2 does not know that nvcc has it
      target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
    endif()
    target_compile_definitions(${target} PRIVATE OPGRAFT_WITH_CUDA)
  endif()

  target_link_libraries(${target} PRIVATE
    "$<LINK_LIBRARY:WHOLE_ARCHIVE,opgraft::entry>" opgraft::core Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${target} PRIVATE "$<HOST_LINK:LINKER:--gc-sections>")
  if(WIN32)
    set_target_properties(${target} PROPERTIES PREFIX "")
    target_link_options(${target} PRIVATE -static)  # MinGW's own libraries, which Windows does not have
  else()
    # nodelete: hosts keep pointers into the library after they have closed it.
    target_link_options(${target} PRIVATE
      "$<HOST_LINK:LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map>"
      "$<HOST_LINK:LINKER:--no-undefined>" "$<HOST_LINK:LINKER:-z,nodelete>")
  endif()
endfunction()
