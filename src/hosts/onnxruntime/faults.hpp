// Lets a caller ask a session for its faults. ONNX Runtime tells a kernel nothing about its session, so the caller tags
// the thread that creates the session.
#pragma once

#include <cstdint>
#include <string>

#include "opgraft/operator.hpp"

namespace opgraft::onnxruntime {

void set_session_tag(std::uint64_t tag);

/// The pending faults of the operators with this tag (of all, for 0), one to a line. They are then no longer pending.
std::string take_faults(std::uint64_t tag);

/// While it lives, `take_faults` finds the operator under the tag of the thread that made it.
class FaultSource {
 public:
  explicit FaultSource(const Operator& op);
  FaultSource(const FaultSource&) = delete;
  FaultSource& operator=(const FaultSource&) = delete;
  ~FaultSource();

 private:
  std::uint64_t tag_;
  const Operator* operator_;
};

}  // namespace opgraft::onnxruntime
