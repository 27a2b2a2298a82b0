#include "toolchain/cache.hpp"

#include <stdexcept>

#include "program/sha256.hpp"
#include "toolchain/files.hpp"

namespace opgraft::toolchain {
namespace {

using program::sha256;

/// The last bytes of an entry. It covers the key too, so that an entry under another's name counts as damaged.
std::string seal(const Cache::Key& key, std::string_view content) { return sha256(key.digest() + sha256(content)); }

}  // namespace

Cache::Key::Key(const std::vector<std::string_view>& parts) {
  std::string digests;
  for (const std::string_view part : parts) digests += sha256(part);
  digest_ = sha256(digests);
}

std::optional<std::string> Cache::find(const Key& key) const {
  if (folder_.empty()) return std::nullopt;
  const std::optional<std::string> entry = read_file(folder_ / key.digest());
  const std::size_t seal_size = key.digest().size();
  if (!entry || entry->size() < seal_size) return std::nullopt;
  std::string content = entry->substr(0, entry->size() - seal_size);
  if (!entry->ends_with(seal(key, content))) return std::nullopt;
  return content;
}

void Cache::store(const Key& key, std::string_view content) const {
  if (folder_.empty()) return;
  try {
    std::filesystem::create_directories(folder_);
    const TemporaryFolder staging(folder_);
    write_file(staging.path() / "entry", std::string(content) + seal(key, content));
    std::filesystem::rename(staging.path() / "entry", folder_ / key.digest());
  } catch (const std::runtime_error&) {
    return;  // Read-only or full: the next build compiles again.
  }
}

}  // namespace opgraft::toolchain
