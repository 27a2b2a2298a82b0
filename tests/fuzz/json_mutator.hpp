// Random bytes seldom leave JSON well formed, and would stop at the parser. This edits whole values instead.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "fuzz/target.hpp"

namespace fuzz {

class JsonMutator {
 public:
  /// Learns which values each key takes. Texts have no blanks between tokens.
  explicit JsonMutator(const std::vector<std::string>& examples);

  void mutate(std::string& text, Random& random) const;

 private:
  /// An item of a list is found under the list's key followed by "[".
  std::map<std::string, std::vector<std::string>> values_by_place_;
};

}  // namespace fuzz
