#pragma once

#include <stdexcept>

namespace opgraft {

/// A failure that the user can act on. Its message names the object, the cause and the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace opgraft
