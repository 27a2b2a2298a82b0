# How opgraft's targets are made: one for each folder, from whatever sources the folder holds.

# Include roots, warnings and the header-only libraries, for every target of ours.
add_library(opgraft_options INTERFACE)
target_include_directories(opgraft_options INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(opgraft_options INTERFACE OPGRAFT_VERSION="${PROJECT_VERSION}")
# Designated initialisers leave fields to their defaults on purpose.
target_compile_options(opgraft_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(opgraft_options INTERFACE opgraft::fmt opgraft::json)

function(opgraft_glob_sources result folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# A lower level for these targets in a release build, so that they compile sooner.
function(opgraft_optimise level)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${level}>)
  endforeach()
endfunction()

# The static library opgraft_<name>, from src/<name>. The other arguments are what it depends on, and after GROUPS
# those of opgraft_compile_in_groups. A subfolder a/b is a library of its own if opgraft_a depends on opgraft_a_b.
function(opgraft_add_library folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" GROUPS)
  string(REPLACE / _ name ${folder})
  opgraft_glob_sources(sources src/${folder})
  foreach(dependency IN LISTS arg_UNPARSED_ARGUMENTS)
    if(dependency MATCHES "^opgraft_${name}_(.+)")
      list(FILTER sources EXCLUDE REGEX "/src/${folder}/${CMAKE_MATCH_1}/")
    endif()
  endforeach()
  list(FILTER sources EXCLUDE REGEX "/src/sdk/library/")  # only for users' libraries
  if(WIN32)
    list(FILTER sources EXCLUDE REGEX "/src/platform/linux/")
  else()
    list(FILTER sources EXCLUDE REGEX "/src/platform/windows/")
  endif()
  add_library(opgraft_${name} STATIC ${sources})
  target_link_libraries(opgraft_${name} PUBLIC opgraft_options ${arg_UNPARSED_ARGUMENTS})
  opgraft_compile_in_groups(opgraft_${name} ${arg_GROUPS})
endfunction()

# The object library <target>, from the sources directly in `folder`. The other arguments are what it depends on.
function(opgraft_add_objects target folder)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PUBLIC opgraft_options ${ARGN})
  opgraft_compile_in_groups(${target})
endfunction()

# A host's three parts, from src/hosts/<host>. The other arguments are what they depend on.
#
#   *.cpp         opgraft_<host>_adapter, which runs any Operator
#   grafts/*.cpp  with the adapter, the library opgraft_<host>, which exports only what is marked OPGRAFT_EXPORT
#   sdk/*.cpp     opgraft_<host>_sdk, the entry points that go with the adapter into every SDK library
function(opgraft_add_host host)
  set(target opgraft_${host})
  # Tests put the emulator in this object's place.
  set_source_files_properties(src/hosts/${host}/grafts/device.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  opgraft_add_objects(${target}_adapter src/hosts/${host} opgraft_runtime ${ARGN})
  opgraft_add_objects(${target}_grafts src/hosts/${host}/grafts ${target}_adapter)
  opgraft_add_objects(${target}_sdk src/hosts/${host}/sdk ${target}_adapter)
  add_library(${target} SHARED)
  target_link_libraries(${target} PRIVATE ${target}_grafts ${target}_adapter)
  target_link_options(${target} PRIVATE LINKER:--gc-sections)
  if(WIN32)
    set_target_properties(${target} PROPERTIES PREFIX "")
    target_link_options(${target} PRIVATE -static)  # MinGW's own libraries, which Windows does not have
  else()
    set(exports ${PROJECT_SOURCE_DIR}/cmake/host_exports.map)
    target_link_options(${target} PRIVATE
      LINKER:--version-script=${exports} LINKER:--exclude-libs,ALL LINKER:--no-undefined)
    set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
  endif()
  if(OPGRAFT_IN_PLACE)
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/opgraft/lib)
  endif()
  install(TARGETS ${target} LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
endfunction()

# Defines `std::string_view <namespace>::<function>(std::string_view file_name)`, declared in `header`, which
# returns the text of any of the remaining arguments, by its path below `folder`.
function(opgraft_embed target namespace function header folder)
  set(script ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
  set(output ${PROJECT_BINARY_DIR}/generated/${function}.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} -DNAMESPACE=${namespace} -DFUNCTION=${function} -DHEADER=${header}
            -DFOLDER=${PROJECT_SOURCE_DIR}/${folder} "-DFILES=${ARGN}" -P ${script}
    DEPENDS ${script} ${ARGN}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()
