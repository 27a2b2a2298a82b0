# The SDK that find_package(opgraft) finds: headers, two archives, and the files in cmake/package. The layout is the
# same under an install prefix and inside the Python package.

include(CMakePackageConfigHelpers)

# Linked whole into a user's library, because only hosts refer to it.
opgraft_add_objects(opgraft_sdk_library src/sdk/library opgraft_sdk)
add_library(opgraft_entry STATIC $<TARGET_OBJECTS:opgraft_sdk_library>)
foreach(host IN LISTS OPGRAFT_HOSTS)
  target_sources(opgraft_entry PRIVATE $<TARGET_OBJECTS:opgraft_${host}_adapter> $<TARGET_OBJECTS:opgraft_${host}_sdk>)
endforeach()

# The linker takes what it needs from here. That never includes the payload's reader, so users need no zstd.
add_library(opgraft_core STATIC)
foreach(part sdk runtime program platform fmt)
  target_sources(opgraft_core PRIVATE $<TARGET_OBJECTS:opgraft_${part}>)
endforeach()

set(version_file ${PROJECT_BINARY_DIR}/opgraftConfigVersion.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMajorVersion)
file(GLOB package_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/package/*)
file(GLOB public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/opgraft/*.hpp)

install(TARGETS opgraft_entry opgraft_core ARCHIVE DESTINATION lib COMPONENT sdk)
install(FILES ${public_headers} DESTINATION include/opgraft COMPONENT sdk)
install(FILES ${package_files} ${version_file} DESTINATION lib/cmake/opgraft COMPONENT sdk)
if(NOT SKBUILD)  # a wheel has them in its metadata
  install(FILES LICENSE THIRD-PARTY-LICENSES DESTINATION share/doc/opgraft)
endif()

# Builds all that the component `sdk` installs.
if(OPGRAFT_IN_PLACE)
  add_custom_command(
    OUTPUT package.stamp
    COMMAND ${CMAKE_COMMAND} --install . --component sdk --prefix ${PROJECT_SOURCE_DIR}/python/opgraft > package.stamp
    DEPENDS opgraft_entry opgraft_core ${public_headers} ${package_files} ${version_file})
  add_custom_target(opgraft_package ALL DEPENDS package.stamp)
else()
  add_custom_target(opgraft_package DEPENDS opgraft_entry opgraft_core)
endif()

# For our own tests.
add_library(opgraft::entry ALIAS opgraft_entry)
add_library(opgraft::core ALIAS opgraft_core)
target_include_directories(opgraft_core INTERFACE ${PROJECT_SOURCE_DIR}/include)
include(cmake/package/OperatorLibrary.cmake)
