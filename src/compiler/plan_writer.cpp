#include "compiler/plan_writer.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/emit/names.hpp"
#include "compiler/fusion/inliner.hpp"
#include "compiler/lower/signature.hpp"
#include "compiler/plan/plan_builder.hpp"

namespace opgraft::compiler {
namespace {

using program::Buffer;

/// Only the order of the buffers' sizes depends on it.
constexpr std::int64_t kTypicalSize = 64;

bool is_always(const Expr& truth) { return truth.node().op == Expr::Op::Constant && truth.node().first != 0; }
Expr both(const Expr& a, const Expr& b) { return is_always(a) ? b : is_always(b) ? a : a * b; }

bool is_product(const AnyKernel& kernel) {
  const auto* anchored = std::get_if<AnchoredKernel>(&kernel);
  return anchored != nullptr && std::holds_alternative<Product>(anchored->anchor().work);
}

}  // namespace

class PlanWriter::Draft {
 public:
  Draft(PlanWriter& writer, const Lowered& lowered, const PlanStyle& style)
      : writer_(writer), lowered_(lowered), style_(style) {}

  /// Where a kernel is all that a plan has, the plan's guard can as well stand for its own.
  void add(const AnyKernel& kernel, program::Work work, bool is_alone) {
    KernelVersions fast = versions_of(kernel, style_.effort, style_.tier);
    if (style_.yields_to_library && is_product(kernel)) {
      const Index unserved = std::exchange(fast.unserved, 0);
      if (unserved != 0 && std::ranges::count(unserved_, unserved) == 0) unserved_.push_back(unserved);
    }
    Expr is_aligned = 1;
    for (const auto& [tensor, bytes] : fast.alignments) {
      const Memory memory = find(tensor);
      if (memory.buffer.kind == Buffer::Kind::Scratch) continue;
      // Hosts align the weights that they allocate, so a slow version for other weights would never run.
      if (is_alone || memory.is_weight) {
        alignments_[tensor] = std::max(alignments_[tensor], bytes);
      } else {
        is_aligned = both(is_aligned, aligned(memory.buffer, bytes));
      }
    }
    if (!fast.ahead.empty()) builder_.add({doing({}, steps_of(fast.ahead, 1))});
    std::vector<program::Step> steps = steps_of(fast.versions, is_aligned);
    if (fast.unserved != 0 || !is_always(is_aligned)) {
      const Expr unserved = writer_.host_(fast.unserved);
      const Expr is_needed = is_always(is_aligned) ? unserved : max(unserved, equal(is_aligned, 0));
      std::ranges::move(steps_of(versions_of(kernel, Effort::Scalar, Tier::Plain).versions, is_needed),
                        std::back_inserter(steps));
    }
    for (program::Step& step : steps) step.when = both(has_work(kernel), step.when);
    builder_.add({doing(std::move(work), std::move(steps))});
    if (lowered_.rounds_intermediates) note_intermediates(kernel);
    is_first_ = false;
  }

  program::Plan finish(std::optional<Expr> guard) && {
    program::Plan plan = std::move(builder_).finish(style_.label, kTypicalSize);
    plan.writes_nans = keeps_nans(*lowered_.formulas);
    if (!guard) return plan;
    for (const auto& [tensor, bytes] : alignments_) guard = *guard * aligned(buffers_.at(tensor), bytes);
    for (const Index unserved : unserved_) guard = *guard * equal(writer_.host_(unserved), 0);
    plan.guard = guard;
    return plan;
  }

 private:
  static Expr aligned(const Buffer& buffer, int bytes) {
    const auto leaf = buffer.kind == Buffer::Kind::Input ? Expr::Op::InputAlignment : Expr::Op::OutputAlignment;
    return opgraft::less(bytes - 1, Expr::leaf(leaf, buffer.index));
  }

  std::vector<program::Step> doing(program::Work work, std::vector<program::Step> steps) {
    std::vector<program::Work>& works = writer_.program_.works;
    for (program::Step& step : steps) step.work = static_cast<int>(works.size());
    works.push_back(std::move(work));
    return steps;
  }

  void note_intermediates(const AnyKernel& any) {
    if (const auto* kernel = std::get_if<Kernel>(&any)) return note_stores(kernel->stores);
    for (const auto& part : std::get<AnchoredKernel>(any).parts) note_stores(part.epilogue.stores);
  }

  /// A tensor is computed only from those with lower ids.
  void note_stores(const std::vector<Store>& stores) {
    for (const Store& store : stores) {
      const auto name = lowered_.names.find(store.tensor);
      const auto buffer = buffers_.find(store.tensor);
      if (name == lowered_.names.end() || buffer == buffers_.end()) continue;
      if (buffer->second.kind != Buffer::Kind::Scratch) continue;
      const Tensor tensor = lowered_.formulas->tensors.at(store.tensor);
      builder_.completes(
          {name->second, buffer->second.index, writer_.host_(count(tensor->shape) * size_of(tensor->dtype)), 0,
           std::ranges::any_of(stores, [&](const Store& other) { return other.tensor > store.tensor; })});
    }
  }

  /// A copy of an input has none where the host has given the input and the output one buffer.
  Expr has_work(const AnyKernel& any) {
    const auto* kernel = std::get_if<Kernel>(&any);
    const int original = kernel != nullptr ? kernel->original.value_or(-1) : -1;
    if (!lowered_.sources.contains(original) || lowered_.weights.contains(original)) return 1;
    const Buffer copy = find(kernel->stores.front().tensor).buffer;
    if (copy.kind != Buffer::Kind::Output) return 1;
    return equal(Expr::leaf(Expr::Op::SameAddress, find(original).buffer.index, copy.index), 0);
  }

  KernelVersions versions_of(const AnyKernel& any, Effort effort, Tier tier) {
    KernelVersions kernel = emitted(any, effort, tier);
    name_after_work(any, kernel.versions);
    return kernel;
  }

  KernelVersions emitted(const AnyKernel& any, Effort effort, Tier tier) {
    if (const auto* anchored = std::get_if<AnchoredKernel>(&any)) {
      when_ = 1;
      return anchor_versions(*anchored, tier, effort, anchors_);
    }
    const auto& kernel = std::get<Kernel>(any);
    when_ = kernel.when;
    // The first kernel follows one of the host's, which never lets it start early. A scatter's atomics leave it
    // short of issue slots, and it loses more by waiting in each thread than it gains.
    return emit(schedule(kernel, effort), {style_.index_bytes, !is_first_ && !kernel.scatters()}, memory_,
                writer_.host_);
  }

  std::vector<program::Step> steps_of(const std::vector<Emitted>& versions, const Expr& when) {
    std::vector<program::Step> steps;
    for (const Emitted& version : versions) {
      for (program::Step step : version.steps) {
        if (auto* launch = std::get_if<program::Launch>(&step.action)) launch->module = module_of(version);
        step.when = both(when, step.when);
        steps.push_back(std::move(step));
      }
    }
    return steps;
  }

  int module_of(const Emitted& version) {
    std::vector<program::Module>& modules = writer_.program_.modules;
    const auto [entry, is_new] = writer_.modules_.try_emplace(version.source, static_cast<int>(modules.size()));
    if (is_new) modules.push_back({.targets = version.targets});
    return entry->second;
  }

  Memory find(int id) {
    const Tensor tensor = lowered_.formulas->tensors.at(id);
    if (!buffers_.contains(id)) buffers_.emplace(id, buffer_for(tensor));
    return {buffers_.at(id), count(tensor->shape), lowered_.weights.contains(id)};
  }

  Buffer buffer_for(Tensor tensor) {
    if (const auto source = lowered_.sources.find(tensor->id); source != lowered_.sources.end()) {
      auto& inputs = writer_.program_.inputs;
      const auto index =
          static_cast<int>(std::ranges::find(inputs, source->second, &program::Input::name) - inputs.begin());
      if (index == std::ssize(inputs)) inputs.push_back(describe_input(source->second, tensor->dtype, tensor->shape));
      return {Buffer::Kind::Input, index};
    }
    for (int output = 0; output < std::ssize(lowered_.outputs); ++output) {
      if (lowered_.outputs[output]->id == tensor->id) return {Buffer::Kind::Output, output};
    }
    // A copy that a kernel makes for its own use needs room only at the sizes where that kernel runs.
    const Index is_needed = tensor->formula ? 1 : when_;
    return builder_.scratch("",
                            writer_.host_(is_needed * count(tensor->shape) * size_of(memory_type(lowered_, tensor))));
  }

  PlanWriter& writer_;
  const Lowered& lowered_;
  const PlanStyle& style_;
  PlanBuilder builder_;
  std::map<int, Buffer> buffers_;  ///< by tensor
  std::map<int, int> alignments_;  ///< that the whole plan needs
  std::vector<Index> unserved_;    ///< the sizes that the plan leaves to the library's
  Index when_ = 1;                 ///< of the kernel being written
  bool is_first_ = true;
  Buffers memory_{[this](int id) { return find(id); },
                  [this](Index bytes) { return builder_.scratch("", writer_.host_(bytes)); }};
  AnchorContext anchors_{style_.index_bytes, memory_, writer_.host_, style_.allows_tf32};
};

program::Plan PlanWriter::write(const Lowered& lowered, const std::vector<AnyKernel>& kernels, const PlanStyle& style,
                                const std::optional<Expr>& guard) {
  Draft draft(*this, lowered, style);
  std::vector<program::Work> works = coverage_.works(lowered, kernels, host_);
  for (std::size_t at = 0; at < kernels.size(); ++at)
    draft.add(kernels[at], std::move(works[at]), kernels.size() == 1 && std::holds_alternative<Kernel>(kernels[at]));
  return std::move(draft).finish(guard);
}

void PlanWriter::finish() && {
  program_.nodes = coverage_.nodes();
  while (!modules_.empty()) {
    auto entry = modules_.extract(modules_.begin());
    program_.modules[entry.mapped()].source = std::move(entry.key());
  }
}

}  // namespace opgraft::compiler
