#pragma once

#include <string_view>

#include "opgraft/operator.hpp"

namespace opgraft::runtime {

/// The context of a host that wants to know what a Program did.
class ReportingContext : public Context {
 public:
  virtual void chose_plan(std::string_view /*label*/) {}
  virtual void ran_step(std::string_view /*label*/, bool /*launched_kernel*/) {}
};

}  // namespace opgraft::runtime
