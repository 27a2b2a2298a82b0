#pragma once

#include "opgraft/error.hpp"

namespace opgraft::runtime {

/// A module has nothing that this device can run. Plans that need it are passed over.
class NoCode : public Error {
 public:
  using Error::Error;
};

}  // namespace opgraft::runtime
