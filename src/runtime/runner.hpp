// Our own host: runs an operator from and to host memory, set up so that a kernel's mistakes show.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "opgraft/operator.hpp"
#include "program/shapes.hpp"
#include "runtime/device.hpp"

namespace opgraft::runtime {

/// Fills outputs and scratch before a run. Repeated, it is a NaN in every floating-point type.
inline constexpr std::uint8_t kPoison = 0xFF;

struct HostTensor {
  DType dtype;
  program::Shape shape;
  std::span<const std::uint8_t> bytes;
};

struct RunResult {
  std::vector<std::vector<std::uint8_t>> outputs;
  std::vector<program::Shape> shapes;
  std::string plan;
  std::vector<std::string> steps;  ///< the labels of those that ran
  int launches = 0;
  std::size_t scratch_bytes = 0;
};

class Runner {
 public:
  Runner(const program::Program& program, const std::shared_ptr<Device>& device, const std::string& node_name);
  Runner(std::unique_ptr<const Operator> op, std::shared_ptr<Device> device, std::string node_name);

  /// Waits for the work, and throws `Error` for a fault. `misalign` starts every input and output one element past
  /// an aligned address.
  [[nodiscard]] RunResult run(std::span<const HostTensor> inputs, bool misalign = false) const;

  /// For callers that bring their own memory and stream. They need no device either.
  [[nodiscard]] const Operator& operation() const { return *operator_; }

 private:
  std::shared_ptr<Device> device_;
  std::unique_ptr<const Operator> operator_;
  std::string node_name_;
};

}  // namespace opgraft::runtime
