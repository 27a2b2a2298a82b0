# Compiles a target's files in groups, because most of a file's time goes to the headers and templates that all share.
#
# The files of a group share one unnamed namespace. A name that is private to one of them could clash with another's,
# or, with no error, join its overloads. So two files are never grouped if one mentions a private name of the other.
# The names are read from clang-format's layout, in which only what is at namespace scope starts a line.

option(OPGRAFT_UNITY "Compile files in groups. A first build is faster with it, and one after an edit without" ON)
set(OPGRAFT_GROUP_SIZE 20)

# A file without its comments and strings. Its unnamed namespaces lie between @ and `, and $ stands for the semicolons
# and brackets that CMake's lists would trip over.
function(opgraft_read_code result path)
  file(READ ${path} code)
  string(REGEX REPLACE "[];[\\@`]" "$" code "\n${code}\n")
  string(REPLACE "\nnamespace {\n" "\n@\n" code "${code}")
  string(REPLACE "\n}  // namespace\n" "\n`\n" code "${code}")
  string(REGEX REPLACE "//[^\n]*|'\"'|\"[^\"\n]*\"|#include <[^\n]*|\\$\\$[a-z_]+\\$\\$ " "" code "${code}")
  set(${result} "${code}" PARENT_SCOPE)
endfunction()

# The names that `code` declares at namespace scope.
function(opgraft_declared_names result code)
  string(REGEX REPLACE "\ntemplate <[^>\n]*> ?" "\n" code "${code}")
  string(REGEX REPLACE "function<[^(\n]*\\(|\n(namespace [^=\n]*{|using namespace|static_assert|[A-Z_]+\\()" " "
         code "${code}")
  string(REGEX MATCHALL "\n([A-Za-z]|#define)[^\n]*" lines "${code}")
  set(names "")
  foreach(line IN LISTS lines)
    if(line MATCHES "^\n(struct|class|union|enum class|enum|#define) ([A-Za-z0-9_]+)")
      list(APPEND names ${CMAKE_MATCH_2})
    elseif(line MATCHES "([A-Za-z0-9_]+)[({$]|([A-Za-z0-9_]+) =")
      list(APPEND names ${CMAKE_MATCH_1} ${CMAKE_MATCH_2})
    endif()
  endforeach()
  set(${result} ${names} PARENT_SCOPE)
endfunction()

# The headers of ours that a file includes, directly or not. Each one's names are left in the property "names PATH".
function(opgraft_included_headers result path)
  get_property(is_known GLOBAL PROPERTY "includes ${path}" SET)
  if(NOT is_known)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})  # an edit may change the groups
    opgraft_read_code(code ${path})
    opgraft_declared_names(names "${code}")
    set_property(GLOBAL PROPERTY "names ${path}" ${names})

    file(STRINGS ${path} includes REGEX "^#include \"")
    list(TRANSFORM includes REPLACE "^#include \"([^\"]*).*" "\\1")
    get_filename_component(folder ${path} DIRECTORY)
    get_filename_component(top ${CMAKE_CURRENT_FUNCTION_LIST_DIR} DIRECTORY)
    set(headers "")
    foreach(name IN LISTS includes)
      foreach(root ${folder} ${top}/src ${top}/include ${top}/tests ${top}/tests/cpp)
        if(EXISTS ${root}/${name})
          opgraft_included_headers(further ${root}/${name})
          list(APPEND headers ${root}/${name} ${further})
        endif()
      endforeach()
    endforeach()
    list(REMOVE_DUPLICATES headers)
    set_property(GLOBAL PROPERTY "includes ${path}" "${headers}")
  endif()
  get_property(headers GLOBAL PROPERTY "includes ${path}")
  set(${result} ${headers} PARENT_SCOPE)
endfunction()

# Describes the file `source`, which has the number `file`, in these variables:
#
#   private_<file>       its private names
#   headers_<file>       our headers that it includes
#   sees_<file>_<name>   for a name that it mentions, the `using` line that declares it, or else "mentioned"; for one
#                        that only its headers declare, those headers
#   scope_<file>         what it brings into scope without naming it. Only files that agree in this are grouped
macro(opgraft_describe_source)
  opgraft_read_code(code ${source})
  string(REGEX MATCHALL "@[^`]*|\n(using|static|constexpr|#define|namespace [a-z_]+ =) [^\n]*" private "${code}")
  string(REPLACE ";" "" private "${private}")
  opgraft_declared_names(private_${file} "${private}")
  string(REGEX MATCHALL "\n(using namespace|using enum|#undef|#pragma) [^\n]*" scope_${file} "${code}")
  string(REGEX MATCH "\n[^ \n][^(\n]* operator[^A-Za-z0-9_][^\n]*" operator "${private}")
  string(APPEND scope_${file} "${operator}")

  opgraft_included_headers(headers_${file} ${source})
  foreach(header IN LISTS headers_${file})
    get_property(names GLOBAL PROPERTY "names ${header}")
    foreach(name IN LISTS names)
      list(APPEND sees_${file}_${name} ${header})
    endforeach()
  endforeach()
  string(REGEX REPLACE "(\\.|->|::)[A-Za-z0-9_]+" "" unqualified "${code}")
  string(REGEX MATCHALL "[A-Za-z_][A-Za-z0-9_]*" names "${unqualified}")
  list(REMOVE_DUPLICATES names)
  foreach(name IN LISTS names private_${file})
    set(sees_${file}_${name} mentioned)
  endforeach()
  string(REGEX MATCHALL "\n(using|namespace [a-z_]+ =) [^\n]*\\$" aliases "${code}")
  foreach(alias IN LISTS aliases)
    opgraft_declared_names(name "${alias}")
    set(sees_${file}_${name} "${alias}")
  endforeach()
endmacro()

# Sets `clashes` if file `b` could meet a private name of file `a`. Both may have the same alias, or the same header.
macro(opgraft_find_clash a b)
  foreach(name IN LISTS private_${${a}})
    foreach(seen IN LISTS sees_${${b}}_${name})
      if(seen STREQUAL "mentioned" OR NOT (seen STREQUAL sees_${${a}}_${name} OR seen IN_LIST headers_${${a}}))
        set(clashes TRUE)
      endif()
    endforeach()
  endforeach()
endmacro()

# Puts each of the target's sources so far into the first group that can take it. A source whose path matches the
# expression APART is grouped only with others that do.
function(opgraft_compile_in_groups target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" APART "")
  if(NOT OPGRAFT_UNITY)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  set(file 0)
  foreach(source IN LISTS sources)
    math(EXPR file "${file} + 1")
    get_filename_component(source ${source} ABSOLUTE)
    opgraft_describe_source()
    if(arg_APART AND source MATCHES "${arg_APART}")
      string(APPEND scope_${file} apart)
    endif()

    foreach(group RANGE 1 ${file})
      list(LENGTH members_${group} size)
      if(size LESS OPGRAFT_GROUP_SIZE)
        set(clashes FALSE)
        foreach(member IN LISTS members_${group})
          opgraft_find_clash(file member)
          opgraft_find_clash(member file)
          if(clashes OR NOT "${scope_${file}}" STREQUAL "${scope_${member}}")
            set(clashes TRUE)
            break()
          endif()
        endforeach()
        if(NOT clashes)
          list(APPEND members_${group} ${file})
          set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
          break()
        endif()
      endif()
    endforeach()
  endforeach()
  # Relative paths in the groups let ccache serve every checkout. CMake before 4.0 ignores that property.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON)
endfunction()
