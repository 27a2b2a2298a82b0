#include "toolchain/files.hpp"

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "opgraft/error.hpp"

namespace opgraft::toolchain {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

std::filesystem::path system_temporary_folder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

}  // namespace

std::optional<std::string> read_file(const std::filesystem::path& path) {
  std::error_code failed;
  const auto size = std::filesystem::file_size(path, failed);
  if (failed) return std::nullopt;
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size)))
    return std::nullopt;
  return bytes;
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  if (!file) throw Error("cannot write " + path.string() + ": " + last_error());
}

TemporaryFolder::TemporaryFolder() : TemporaryFolder(system_temporary_folder()) {}

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent) {
  std::string name = std::filesystem::absolute(parent / "opgraft-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) {
    throw Error("cannot make a temporary folder in " + parent.string() + ": " + last_error() +
                ". Set TMPDIR to a folder that can be written to.");
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace opgraft::toolchain
