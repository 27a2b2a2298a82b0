# Compiles a target's files in groups, because most of a file's time goes to the templates that all of them share.
#
# The files of a group share one unnamed namespace, so their private names must differ. tests/install/test_unity.py
# checks that, since two functions of one name would become overloads with no error.

option(OPGRAFT_UNITY "Compile files in groups. A first build is faster with it, and one after an edit without" ON)

# Each further argument is an expression for the paths of one group. The target's other files are a group too.
function(opgraft_compile_in_groups target)
  get_target_property(sources ${target} SOURCES)
  set(group 0)
  foreach(expression ${ARGN} ".")
    math(EXPR group "${group} + 1")
    set(members ${sources})
    list(FILTER members INCLUDE REGEX "${expression}")
    list(FILTER sources EXCLUDE REGEX "${expression}")
    set_source_files_properties(${members} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  # Relative paths in the groups let ccache serve every checkout. CMake before 4.0 ignores that property.
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${OPGRAFT_UNITY} UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON)
endfunction()
