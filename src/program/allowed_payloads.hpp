// A payload holds code, so a deployment may allow only those whose hashes it lists. docs/security.md describes this.
#pragma once

#include <string_view>

#include "opgraft/error.hpp"

namespace opgraft::program {

/// The payload may be sound, so building it again is no remedy.
class NotAllowed : public Error {
 public:
  using Error::Error;
};

/// Throws `NotAllowed` if OPGRAFT_ALLOWED_PAYLOADS is set, unless it names a valid list that holds the payload's
/// SHA-256. The list is read at every call, so that an edit holds from the next session on.
void require_allowed(std::string_view payload);

}  // namespace opgraft::program
