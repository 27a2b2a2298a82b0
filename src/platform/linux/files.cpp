#include "platform/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace opgraft::platform {

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

std::filesystem::path make_private_folder(const std::filesystem::path& prefix) {
  std::string name = prefix.string() + "XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category());
  return name;
}

FolderLock::FolderLock(const std::filesystem::path& folder)
    : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)) {
  if (descriptor_ < 0 || flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
    is_lost_ = errno == ENOENT || errno == EWOULDBLOCK;
    return;
  }
  is_held_ = access(folder.c_str(), F_OK) == 0;
  is_lost_ = !is_held_;
}

FolderLock::~FolderLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace opgraft::platform
