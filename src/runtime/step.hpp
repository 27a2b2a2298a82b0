// One step of a plan, ready to run. A new kind of step is one more class in step.cpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "opgraft/operator.hpp"
#include "program/evaluation.hpp"
#include "program/program.hpp"
#include "runtime/device.hpp"

namespace opgraft::runtime {

struct Region {
  void* address;  ///< null when `bytes` is 0
  std::size_t bytes;
};

/// What the steps of one call share.
struct Frame {
  const program::Evaluation& values;
  std::span<const Tensor> inputs;
  std::span<const Region> outputs;
  std::span<const Region> scratch;
  void* status_word;
  Device& device;
  Stream stream;
};

enum class Work : std::uint8_t { None, Kernel, Transfer };

class Action {
 public:
  virtual ~Action() = default;

  /// Puts the step on the stream, unless there is nothing to do at these sizes.
  [[nodiscard]] virtual Work run(const Frame& frame) const = 0;
};

using LoadKernel = std::function<std::shared_ptr<const Kernel>(const program::Launch&)>;

/// The action reads the values of the next tape that is cut from `recorder`.
std::unique_ptr<const Action> make_action(const program::Step& step, program::Recorder& recorder,
                                          const LoadKernel& load_kernel);

}  // namespace opgraft::runtime
