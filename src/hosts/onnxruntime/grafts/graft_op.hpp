#pragma once

#include <string>

#include "hosts/onnxruntime/api.hpp"
#include "hosts/onnxruntime/node_kernel.hpp"

namespace opgraft::onnxruntime {

/// One op type of the pool on one provider: any inputs, any outputs, and a Program as an attribute.
struct GraftOp : OrtCustomOp {
  /// An op that cannot run grafts only refuses, in better words than the host's "could not find an implementation".
  GraftOp(const Api& host_api, std::string op_type, Provider placed_on, bool runs_grafts);

  Api api;
  std::string name;
  Provider provider;
};

}  // namespace opgraft::onnxruntime
