# opgraft_add_operator_library(<target> <source>...)
#
# A shared library that gives ONNX Runtime and TensorRT the operators of opgraft::define_operators(). Where the project
# has enabled CUDA, the sources see OPGRAFT_WITH_CUDA defined. Elsewhere the .cu files are left out.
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
    if(NOT cuda_std_20 IN_LIST CMAKE_CUDA_COMPILE_FEATURES)
      message(FATAL_ERROR "CUDA operators need C++20, and so CUDA 12 and CMake 3.25.2 or newer. This is CUDA "
        "${CMAKE_CUDA_COMPILER_VERSION} with CMake ${CMAKE_VERSION}. `pip install cmake` gives a new one.")
    endif()
    target_compile_features(${target} PRIVATE cuda_std_20)
    target_compile_definitions(${target} PRIVATE OPGRAFT_WITH_CUDA)
  endif()

  target_link_libraries(${target} PRIVATE
    "$<LINK_LIBRARY:WHOLE_ARCHIVE,opgraft::entry>" opgraft::core Threads::Threads ${CMAKE_DL_LIBS})
  # nodelete: hosts keep pointers into the library after they have closed it.
  target_link_options(${target} PRIVATE "$<HOST_LINK:LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map>"
    "$<HOST_LINK:LINKER:--no-undefined>" "$<HOST_LINK:LINKER:--gc-sections>" "$<HOST_LINK:LINKER:-z,nodelete>")
endfunction()
