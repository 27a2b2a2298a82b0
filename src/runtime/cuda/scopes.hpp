// State of the calling thread that the driver's functions depend on. Each scope leaves the thread as it found it.
#pragma once

#include "runtime/cuda/driver.hpp"

namespace opgraft::runtime::cuda {

/// Makes a context current: a fresh thread has none, and one that serves two GPUs may have the other's. It never
/// throws, so that destructors can use it; if it fails, so does the call that it surrounds.
class ContextScope {
 public:
  ContextScope(const Driver& api, Handle context) : api_(api) {
    Handle current = nullptr;
    api_.current_context(&current);
    pushed_ = current != context && api_.push_context(context) == kSuccess;
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    Handle popped = nullptr;
    if (pushed_) api_.pop_context(&popped);
  }

 private:
  const Driver& api_;
  bool pushed_ = false;
};

/// For calls that load, allocate, free or wait. While any thread captures a graph in global mode, as ONNX Runtime does,
/// CUDA refuses those and spoils the capture, unless the calling thread declares itself unrelated.
class SetUpScope {
 public:
  SetUpScope(const Driver& api, Handle context) : api_(api), context_(api, context) {
    exchanged_ = api_.exchange_capture_mode(&mode_) == kSuccess;
  }
  SetUpScope(const SetUpScope&) = delete;
  SetUpScope& operator=(const SetUpScope&) = delete;
  ~SetUpScope() {
    if (exchanged_) api_.exchange_capture_mode(&mode_);
  }

 private:
  const Driver& api_;
  ContextScope context_;
  int mode_ = kCaptureModeRelaxed;
  bool exchanged_ = false;
};

}  // namespace opgraft::runtime::cuda
