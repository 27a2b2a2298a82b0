# Read by find_package(opgraft). Defines opgraft_add_operator_library.

if(CMAKE_VERSION VERSION_LESS 3.24)
  set(opgraft_FOUND FALSE)
  set(opgraft_NOT_FOUND_MESSAGE "opgraft needs CMake 3.24 or newer. `pip install cmake` gives one.")
  return()
endif()

include(CMakeFindDependencyMacro)
find_dependency(Threads)

if(NOT TARGET opgraft::core)
  get_filename_component(_opgraft_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(opgraft::core STATIC IMPORTED)
  add_library(opgraft::entry STATIC IMPORTED)
  set_target_properties(opgraft::core PROPERTIES
    IMPORTED_LOCATION "${_opgraft_prefix}/lib/libopgraft_core.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_opgraft_prefix}/include")
  set_target_properties(opgraft::entry PROPERTIES IMPORTED_LOCATION "${_opgraft_prefix}/lib/libopgraft_entry.a")
  unset(_opgraft_prefix)
endif()

include("${CMAKE_CURRENT_LIST_DIR}/OperatorLibrary.cmake")
