// Libraries that are opened at run time, so that what we build links to no CUDA, ONNX Runtime or TensorRT.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

namespace opgraft::platform {

class SharedLibrary {
 public:
  enum class Unload : bool { Never, WhenUnused };

  /// Throws `Error` with the system's reason. A library is in use while any copy of this object lives.
  SharedLibrary(const std::filesystem::path& path, Unload unload);

  // These take a bare file name. What they find stays loaded for the life of the process.

  /// Empty unless the process has already loaded it.
  static std::optional<SharedLibrary> loaded(const char* file);
  /// One that comes with a driver. Windows looks for it only in System32.
  static std::optional<SharedLibrary> of_system(const char* file);
  /// One that the user installed. Windows also looks beside the program, in the folders that the program has added,
  /// and along the PATH, but never in the current folder.
  static std::optional<SharedLibrary> installed(const char* file);

  /// What the program itself exports, and on Linux also every library whose symbols are global.
  static SharedLibrary program();

  /// `T` is the type of the function or variable. Throws `Error` when the library lacks it.
  template <typename T>
  [[nodiscard]] T* symbol(const char* name) const {
    return reinterpret_cast<T*>(require(name));
  }

  /// The same, but null when the library lacks it.
  template <typename T>
  [[nodiscard]] T* find(const char* name) const {
    return reinterpret_cast<T*>(address_of(name));
  }

  /// Sets `function` to what `find` gives. False when that is null.
  template <typename Function>
  bool bind(Function*& function, const char* name) const {
    function = find<Function>(name);
    return function != nullptr;
  }

 private:
  /// Never closes `handle`.
  explicit SharedLibrary(void* handle) : handle_(std::shared_ptr<void>(), handle) {}
  static std::optional<SharedLibrary> unless_null(void* handle);

  [[nodiscard]] void* address_of(const char* name) const;
  [[nodiscard]] void* require(const char* name) const;

  std::shared_ptr<void> handle_;
};

/// Makes unloading the library that holds this code a no-op, for when others keep pointers into it.
void stay_loaded();

}  // namespace opgraft::platform
