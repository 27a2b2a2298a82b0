# The example needs ONNX Runtime's C header, and nothing of opgraft's but the library that it loads.
add_executable(run_grafted run_grafted.cpp)
target_link_libraries(run_grafted PRIVATE opgraft::onnxruntime_headers ${CMAKE_DL_LIBS})
if(MINGW)
  target_link_options(run_grafted PRIVATE -municode -static)
endif()
