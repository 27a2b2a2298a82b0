// What temporary folders need and the standard library lacks. Only the toolchain uses it, so only Linux has it.
#pragma once

#include <filesystem>
#include <string>

namespace opgraft::platform {

std::string host_name();

/// A new folder that only this user can enter, whose path starts with `prefix`. Throws `std::system_error`.
std::filesystem::path make_private_folder(const std::filesystem::path& prefix);

/// Tells the other processes on this machine that a folder is in use. It ends with the process, however that ends.
class FolderLock {
 public:
  /// Does not wait.
  explicit FolderLock(const std::filesystem::path& folder);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  [[nodiscard]] bool is_held() const { return is_held_; }
  /// Whether another process has the lock, or has removed the folder. A file system may also have no locks.
  [[nodiscard]] bool is_lost() const { return is_lost_; }

 private:
  int descriptor_;
  bool is_held_ = false;
  bool is_lost_ = false;
};

}  // namespace opgraft::platform
