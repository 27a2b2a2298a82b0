#include "hosts/tensorrt/report.hpp"

#include <cstdio>
#include <exception>
#include <string>

#include "runtime/node_error.hpp"

namespace opgraft::tensorrt {
namespace {

/// Ends between characters, since Python's recorders decode it as UTF-8.
std::string shortened(const std::string& text, std::size_t limit) {
  constexpr std::string_view kEnd = "... (see stderr)";
  if (text.size() <= limit) return text;
  std::size_t length = limit - kEnd.size();
  while ((static_cast<unsigned char>(text[length]) & 0xC0U) == 0x80U) --length;
  return text.substr(0, length).append(kEnd);
}

}  // namespace

void report(std::string_view node_name, std::string_view message, nvinfer1::IErrorRecorder* recorder) noexcept {
  try {
    const std::string start = runtime::about_node(node_name, "");
    const std::string line = (message.starts_with(start) ? "" : start) + program::printable(message);
    std::fprintf(stderr, "opgraft: %s\n", line.c_str());
    if (recorder != nullptr) {
      recorder->reportError(nvinfer1::ErrorCode::FailedExecution,
                            shortened(line, nvinfer1::IErrorRecorder::kMaxLength).c_str());
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "opgraft: %s\n", error.what());
  }
}

void report_exception(std::string_view node_name, nvinfer1::IErrorRecorder* recorder) noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    report(node_name, error.what(), recorder);
  } catch (...) {
    report(node_name, "it threw something that is not a std::exception", recorder);
  }
}

}  // namespace opgraft::tensorrt
