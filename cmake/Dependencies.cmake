# Each dependency is the system's copy, else conda-forge's when micromamba is on the PATH, else the upstream release.
# A cross build does not see the system's copies.
#
# Defines opgraft::fmt, opgraft::json, opgraft::zstd and opgraft::onnxruntime_headers. None needs a shared library
# at run time (zstd permitting), so that what we build loads on other machines.

include(CheckCXXSourceCompiles)
include(FetchContent)

find_package(Threads REQUIRED)
find_program(MICROMAMBA micromamba)
set(OPGRAFT_DEPENDENCIES ${PROJECT_BINARY_DIR}/dependencies CACHE PATH "Where downloaded dependencies are kept")

# Unpacks conda-forge's packages, without their own dependencies, into `prefix`.
function(opgraft_fetch_conda prefix)
  message(STATUS "Fetching ${ARGN} from conda-forge")
  file(REMOVE_RECURSE ${prefix})
  execute_process(
    COMMAND ${MICROMAMBA} create --quiet --yes --no-deps --override-channels -c conda-forge -p ${prefix} ${ARGN}
    RESULT_VARIABLE failed)
  if(failed)
    message(STATUS "conda-forge did not provide ${ARGN}; trying the upstream release")
  endif()
endfunction()

# Defines opgraft::<name> with the folder that holds HEADER, and sets <name>_UPSTREAM when the release was needed.
# A system's copy is too old, and is passed over, when its HEADER lacks the name DECLARES.
function(opgraft_find_headers name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;DECLARES;URL;SHA256" "CONDA;SUFFIXES")
  set(prefix ${OPGRAFT_DEPENDENCIES}/${name})
  set(search NAMES ${arg_HEADER} PATH_SUFFIXES ${arg_SUFFIXES} NO_CACHE)
  set(in_our_folders ${search} NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH PATHS)

  find_path(folder ${search})
  if(folder AND arg_DECLARES)
    file(STRINGS ${folder}/${arg_HEADER} declarations REGEX ${arg_DECLARES})
    if(NOT declarations)
      message(STATUS "${folder}/${arg_HEADER} is too old to build with")
      unset(folder)
    endif()
  endif()
  if(NOT folder AND arg_CONDA)
    find_path(folder ${in_our_folders} ${prefix}/include)
    if(NOT folder AND MICROMAMBA)
      opgraft_fetch_conda(${prefix} ${arg_CONDA})
      find_path(folder ${in_our_folders} ${prefix}/include)
    endif()
  endif()
  if(NOT folder)
    # A SOURCE_SUBDIR that does not exist keeps the release's own CMake project out of ours.
    FetchContent_Declare(${name} URL ${arg_URL} URL_HASH SHA256=${arg_SHA256} DOWNLOAD_EXTRACT_TIMESTAMP ON
                         SOURCE_SUBDIR none)
    FetchContent_MakeAvailable(${name})
    find_path(folder ${in_our_folders} ${${name}_SOURCE_DIR}/include ${${name}_SOURCE_DIR}/lib REQUIRED)
    set(${name}_UPSTREAM ${${name}_SOURCE_DIR} PARENT_SCOPE)
  endif()

  add_library(opgraft::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(opgraft::${name} INTERFACE ${folder})
  set(${name}_INCLUDE ${folder} PARENT_SCOPE)
endfunction()

opgraft_find_headers(fmt
  HEADER fmt/format.h
  CONDA fmt=9.1.0
  URL https://github.com/fmtlib/fmt/archive/refs/tags/9.1.0.tar.gz
  SHA256 5dea48d1fcddc3ec571ce2058e13910a0d4a6bab4cc09a809d8b1dd1c88ae6f2)
add_library(opgraft_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt.cpp)
target_include_directories(opgraft_fmt SYSTEM PRIVATE ${fmt_INCLUDE})
# A namespace of its own, because an SDK library may also link its author's fmt.
target_compile_definitions(opgraft_fmt PUBLIC
  "FMT_BEGIN_NAMESPACE=namespace fmt { inline namespace for_opgraft {" "FMT_END_NAMESPACE=}}")
if(EXISTS ${fmt_INCLUDE}/fmt/base.h)  # fmt 11 or later. From 12.2, fmt/core.h has fmt::format only on request
  target_compile_definitions(opgraft_fmt PUBLIC FMT_DEPRECATED_HEAVY_CORE)
endif()
target_link_libraries(opgraft::fmt INTERFACE opgraft_fmt)

opgraft_find_headers(json
  HEADER nlohmann/json.hpp
  CONDA nlohmann_json=3.11.2
  URL https://github.com/nlohmann/json/releases/download/v3.11.2/json.tar.xz
  SHA256 8c4b26bf4b422252e13f332bc5e388ec0ab5c3443d24399acb675e68278d341f)

set(ONNXRUNTIME_VERSION 1.24.2)
opgraft_find_headers(onnxruntime_headers
  HEADER onnxruntime_c_api.h
  DECLARES GetTensorElementTypeAndShapeDataReference  # since 1.24
  SUFFIXES onnxruntime onnxruntime/core/session
  CONDA "onnxruntime-cpp=${ONNXRUNTIME_VERSION}=*cpu*"
  URL https://github.com/microsoft/onnxruntime/releases/download/v${ONNXRUNTIME_VERSION}/onnxruntime-linux-x64-${ONNXRUNTIME_VERSION}.tgz
  SHA256 43725474ba5663642e17684717946693850e2005efbd724ac72da278fead25e6)

if(NOT CMAKE_CROSSCOMPILING)  # of the four, only this package holds machine code
  set(conda_zstd zstd=1.5.7 zstd-static=1.5.7)
endif()
opgraft_find_headers(zstd
  HEADER zstd.h
  CONDA ${conda_zstd}
  URL https://github.com/facebook/zstd/releases/download/v1.5.7/zstd-1.5.7.tar.gz
  SHA256 eb33e51f49a15e023950cd7825ca74a4a2b43db8354825ac24fc1b7ee09e6fa3)
if(zstd_UPSTREAM)
  enable_language(C)
  file(GLOB zstd_sources ${zstd_INCLUDE}/common/*.c ${zstd_INCLUDE}/compress/*.c ${zstd_INCLUDE}/decompress/*.c)
  add_library(opgraft_upstream_zstd STATIC ${zstd_sources})
  target_compile_definitions(opgraft_upstream_zstd PRIVATE ZSTD_DISABLE_ASM)
  target_link_libraries(opgraft::zstd INTERFACE opgraft_upstream_zstd)
else()
  find_library(zstd_library NAMES libzstd.a zstd HINTS ${zstd_INCLUDE}/../lib NO_CACHE REQUIRED)

  # Some distributions' static library cannot go into a shared one.
  set(CMAKE_REQUIRED_INCLUDES ${zstd_INCLUDE})
  set(CMAKE_REQUIRED_LIBRARIES ${zstd_library})
  set(CMAKE_REQUIRED_LINK_OPTIONS -shared LINKER:--exclude-libs,ALL)
  check_cxx_source_compiles("#include <zstd.h>\nint main() { return !ZSTD_createCCtx() + !ZSTD_createDCtx(); }"
                            OPGRAFT_ZSTD_FITS_SHARED_LIBRARY)
  unset(CMAKE_REQUIRED_INCLUDES)
  unset(CMAKE_REQUIRED_LIBRARIES)
  unset(CMAKE_REQUIRED_LINK_OPTIONS)
  if(NOT OPGRAFT_ZSTD_FITS_SHARED_LIBRARY)
    unset(zstd_library)
    find_library(zstd_library NAMES zstd HINTS ${zstd_INCLUDE}/../lib NO_CACHE REQUIRED)
  endif()
  target_link_libraries(opgraft::zstd INTERFACE ${zstd_library})
endif()
