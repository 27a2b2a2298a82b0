# The module opgraft._core. On Python 3.12 and later it uses the stable ABI, so one build serves them all.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

opgraft_glob_sources(sources src/python)
nanobind_add_module(_core STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NOSTRIP NOMINSIZE ${sources})
target_link_libraries(_core PRIVATE opgraft_builtins opgraft_emulator opgraft_runtime opgraft_sdk opgraft_toolchain)
opgraft_compile_in_groups(_core)
opgraft_optimise(-Og _core)
# nanobind has a unity file of its own.
get_target_property(nanobind _core LINK_LIBRARIES)
list(FILTER nanobind INCLUDE REGEX "^nanobind")
set_target_properties(${nanobind} PROPERTIES SOURCES ${NB_DIR}/src/nb_combined.cpp)
opgraft_optimise(-O1 ${nanobind})
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
if(OPGRAFT_IN_PLACE)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/opgraft)
endif()
install(TARGETS _core LIBRARY DESTINATION .)
