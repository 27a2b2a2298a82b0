// A plugin's methods can only return a failure code, so the reason goes to stderr.
#pragma once

#include <cstdint>
#include <string_view>

#include "hosts/tensorrt/api.hpp"

namespace opgraft::tensorrt {

/// Writes one line that names the node. The recorder, if any, gets as much of it as TensorRT allows.
void report(std::string_view node_name, std::string_view message, nvinfer1::IErrorRecorder* recorder) noexcept;

/// Reports the exception that is being handled.
void report_exception(std::string_view node_name, nvinfer1::IErrorRecorder* recorder) noexcept;

/// Runs `work` and returns a status for TensorRT.
std::int32_t reporting(std::string_view node_name, nvinfer1::IErrorRecorder* recorder, const auto& work) noexcept {
  try {
    work();
    return 0;
  } catch (...) {
    report_exception(node_name, recorder);
    return -1;
  }
}

}  // namespace opgraft::tensorrt
