# One executable, <folder>_test, for each folder here. A folder with its own CMakeLists.txt makes its own.

find_package(GTest REQUIRED)
include(GoogleTest)

# clang-tidy looks for its settings above the file of a group, which is in the build folder.
configure_file(../.clang-tidy .clang-tidy COPYONLY)

# Links what every test needs, and registers the executable with CTest. Further arguments make groups of its files.
function(opgraft_add_test target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests/cpp)
  target_link_libraries(${target} PRIVATE opgraft_options GTest::gmock GTest::gtest GTest::gtest_main)
  # Tests take far longer to optimise than to run.
  target_compile_options(${target} PRIVATE -O0)
  opgraft_compile_in_groups(${target} ${ARGN})
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt */*_test.cpp)
list(TRANSFORM entries REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)

foreach(folder IN LISTS folders)
  if(${folder}/CMakeLists.txt IN_LIST entries)
    add_subdirectory(${folder})
  else()
    opgraft_glob_sources(sources tests/cpp/${folder})
    add_executable(${folder}_test ${sources})
    target_link_libraries(${folder}_test PRIVATE opgraft_${folder})
    opgraft_add_test(${folder}_test)
  endif()
endforeach()
