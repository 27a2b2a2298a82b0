# For tests/install/test_emulated_host.py: the shipped library's own objects, but for the one that finds the GPU.
set(graft_objects $<FILTER:$<TARGET_OBJECTS:opgraft_onnxruntime_grafts>,EXCLUDE,/device\\.cpp\\.o$>)
add_library(onnxruntime_emulated MODULE emulated_device.cpp ${graft_objects})
target_link_libraries(onnxruntime_emulated PRIVATE opgraft_onnxruntime_adapter opgraft_emulator)
target_link_options(onnxruntime_emulated PRIVATE LINKER:--exclude-libs,ALL)
