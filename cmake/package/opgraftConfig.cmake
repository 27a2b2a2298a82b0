# Read by find_package(opgraft). Defines opgraft_add_operator_library, and opgraft::onnxruntime and opgraft::tensorrt,
# the libraries that run grafts.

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

  # The component `sdk` comes without these, and Windows has only the first.
  foreach(_opgraft_host onnxruntime tensorrt)
    foreach(_opgraft_file "${_opgraft_prefix}/lib/libopgraft_${_opgraft_host}.so"
                          "${_opgraft_prefix}/bin/opgraft_${_opgraft_host}.dll")
      if(EXISTS "${_opgraft_file}")
        add_library(opgraft::${_opgraft_host} SHARED IMPORTED)
        set_target_properties(opgraft::${_opgraft_host} PROPERTIES
          IMPORTED_LOCATION "${_opgraft_file}" IMPORTED_IMPLIB "${_opgraft_file}")  # MinGW links to the DLL itself
      endif()
    endforeach()
  endforeach()
  unset(_opgraft_prefix)
endif()

include("${CMAKE_CURRENT_LIST_DIR}/OperatorLibrary.cmake")
