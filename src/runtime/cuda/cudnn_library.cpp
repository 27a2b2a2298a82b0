#include "runtime/cuda/cudnn_library.hpp"

#include <fmt/core.h>

#include <utility>

#include "platform/nvidia.hpp"
#include "runtime/cuda/optional_library.hpp"
#include "runtime/cuda/scopes.hpp"

namespace opgraft::runtime::cuda::cudnn {
namespace {

Library open_cudnn() {
  const OptionalLibrary file(platform::kCudnnFiles);
  Library library;
#define OPGRAFT_BIND(name, symbol, parameters) file.bind(library.name, #symbol);
  OPGRAFT_CUDNN_FUNCTIONS(OPGRAFT_BIND)
#undef OPGRAFT_BIND
  file.bind(library.error_text, "cudnnGetErrorString");
  return library;
}

Owned make_handle() { return make(api().create_handle, api().destroy_handle); }

}  // namespace

const Library& api() {
  static const Library library = open_cudnn();
  return library;
}

void check(Status status, const char* attempt) {
  if (status != kSuccess) throw Error(fmt::format("cannot {}: {}", attempt, api().error_text(status)));
}

Owned make(Status (*create)(Object*), Status (*destroy)(Object)) {
  Object object = nullptr;
  if (const Status status = create(&object); status != kSuccess) {
    throw NoCode(fmt::format("cannot start cuDNN: {}", api().error_text(status)));
  }
  return {object, destroy};
}

Handles::~Handles() {
  if (!ordinary_) return;
  const SetUpScope scope(driver(), context_);
  capturing_.clear();
  spare_.reset();
  ordinary_.reset();
}

void Handles::start() {
  if (!ordinary_) ordinary_ = make_handle();
  if (!spare_) spare_ = make_handle();
}

Object Handles::get(bool is_capturing) {
  if (!is_capturing) return ordinary_.get();
  const std::thread::id thread = std::this_thread::get_id();
  if (!capturing_.contains(thread)) capturing_.emplace(thread, spare_ ? std::move(spare_) : make_handle());
  return capturing_.at(thread).get();
}

}  // namespace opgraft::runtime::cuda::cudnn
