#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>

namespace opgraft::samples {

/// While it lives, OPGRAFT_ALLOWED_PAYLOADS names a file with this text.
class AllowedList {
 public:
  explicit AllowedList(const std::string& text) {
    std::ofstream(path_, std::ios::binary) << text;
    set_variable(path_.string().c_str());
  }
  ~AllowedList() {
    set_variable(nullptr);
    std::filesystem::remove(path_);
  }
  AllowedList(const AllowedList&) = delete;
  AllowedList& operator=(const AllowedList&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  static void set_variable(const char* value) {
    constexpr const char* kName = "OPGRAFT_ALLOWED_PAYLOADS";
#ifdef _WIN32
    _putenv_s(kName, value != nullptr ? value : "");
#else
    value != nullptr ? setenv(kName, value, 1) : unsetenv(kName);
#endif
  }

  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("allowed payloads " + std::to_string(std::random_device()()));
};

}  // namespace opgraft::samples
