// Compiled code, kept on disk between runs.
//
// An entry appears by one rename and carries a digest of itself, so a crash, a full disk or a second build at the
// same time can cost a compilation but never give wrong code. No failure of the cache is an error.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opgraft::toolchain {

class Cache {
 public:
  /// Names everything that an entry's content depends on.
  class Key {
   public:
    explicit Key(const std::vector<std::string_view>& parts);
    [[nodiscard]] const std::string& digest() const { return digest_; }

   private:
    std::string digest_;
  };

  /// The folder is made when the first entry is stored. An empty path keeps nothing.
  explicit Cache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Empty for a missing or damaged entry.
  [[nodiscard]] std::optional<std::string> find(const Key& key) const;
  void store(const Key& key, std::string_view content) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace opgraft::toolchain
