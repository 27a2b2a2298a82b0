#pragma once

#include <filesystem>
#include <memory>

namespace opgraft::toolchain {

/// A library that stays loaded while any copy of this object lives. Failures throw `Error`.
class SharedLibrary {
 public:
  enum class Unload : bool { Never, WhenUnused };
  SharedLibrary(const std::filesystem::path& path, Unload unload);

  /// `T` is the type of the function or variable.
  template <typename T>
  [[nodiscard]] T* symbol(const char* name) const {
    return reinterpret_cast<T*>(address_of(name));
  }

 private:
  [[nodiscard]] void* address_of(const char* name) const;

  std::shared_ptr<void> handle_;
};

}  // namespace opgraft::toolchain
