# The NVRTC of the Python environment, which is the one that users get; else a toolkit's.
file(GLOB wheel_folders ${Python_SITELIB}/nvidia/*/lib)
find_library(OPGRAFT_NVRTC NAMES libnvrtc.so.13 libnvrtc.so.12 NAMES_PER_DIR
             HINTS ${wheel_folders} PATHS /usr/local/cuda/lib64 REQUIRED)

opgraft_glob_sources(sources tests/cpp/toolchain)
add_executable(toolchain_test ${sources})
target_link_libraries(toolchain_test PRIVATE opgraft_toolchain)
target_compile_definitions(toolchain_test PRIVATE OPGRAFT_NVRTC="${OPGRAFT_NVRTC}")
opgraft_add_test(toolchain_test)
