// What the one fuzzer can be aimed at. This namespace lies outside opgraft's, so coverage counts only the product.
#pragma once

#include <cstddef>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace fuzz {

using Random = std::minstd_rand;

struct Target {
  std::string_view name;
  /// Returns whether the product accepted the input. Anything that it throws is a finding.
  bool (*run)(std::string_view input);
  std::vector<std::string> (*seeds)();
  void (*mutate)(std::string& input, Random& random);
};

extern const Target kPayload;
extern const Target kManifest;
extern const Target kExpressions;
extern const Target kSavedLayer;

/// Reports a finding unless `holds`.
void require(bool holds, const char* claim);

/// libFuzzer's own mutations.
void mutate_bytes(std::string& input, Random& random);

}  // namespace fuzz
