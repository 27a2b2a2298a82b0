#pragma once

#include "hosts/onnxruntime/api.hpp"
#include "sdk/op_type.hpp"

namespace opgraft::onnxruntime {

/// One of a user's definitions on one provider. Its types are all stated, so that the host can type the outputs in a
/// model that does not.
struct UserOp : OrtCustomOp {
  UserOp(const Api& host_api, const sdk::OpType& op_type, const Definition& overload, sdk::Placement provider);

  Api api;
  const sdk::OpType& type;
  const Definition& definition;
  sdk::Placement placement;
};

}  // namespace opgraft::onnxruntime
