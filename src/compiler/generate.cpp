#include "compiler/generate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "compiler/fusion/fuse.hpp"
#include "compiler/lower/signature.hpp"
#include "compiler/plan_writer.hpp"
#include "compiler/recognise/recognise.hpp"
#include "compiler/trace.hpp"
#include "opgraft/error.hpp"

namespace opgraft::compiler {
namespace {

constexpr int kFirstWithMma = 80;

template <class Work>
bool has(const Anchors& anchors) {
  return std::ranges::any_of(anchors.all, [](const Anchor& each) { return std::holds_alternative<Work>(each.work); });
}

bool has_float32(const Anchors& anchors) {
  return std::ranges::any_of(anchors.all, [](const Anchor& each) { return each.result->dtype == DType::Float32; });
}

/// Whether the anchor is a product with packed weights that has so many rows that it should unpack them just once.
Index has_many_rows(const Anchor& anchor) {
  constexpr int kMostOnTensorCores = 128;
  constexpr int kMostOtherwise = 32;
  const auto* product = std::get_if<QuantisedProduct>(&anchor.work);
  if (product == nullptr || !product->blocks) return 0;
  return less(is_half(anchor.result->dtype) ? kMostOnTensorCores : kMostOtherwise, anchor.result.size(kRowAxis));
}

/// Whether every position in the graft, in tensors that never reach memory too, fits a signed 32-bit index.
Index fits_narrow_index(const Lowered& lowered, const Anchors& anchors) {
  // The margin leaves room for the threads past a tensor's end.
  constexpr std::int64_t kLimit = (std::int64_t{1} << 31) - (std::int64_t{1} << 21);
  Index fits = 1;
  for (int id = 0; id < lowered.formulas->tensors.size(); ++id) {
    if (!anchors.replaced.contains(id)) fits = fits * less(count(lowered.formulas->tensors.at(id)->shape), kLimit);
  }
  return fits;
}

/// A graft is lowered twice. The exact lowering holds for every call, and gives the Program its signature and its last
/// plan. The likely one takes the sizes that the model expects, and gives the fast plans.
class Generator {
 public:
  Generator(const Model& model, const std::vector<int>& body, const GraftTensors& tensors)
      : model_(model), body_(body), tensors_(tensors) {}

  program::Program run() && {
    trace_.say(fmt::format("# The graft of {} nodes that ends in {}", body_.size(),
                           describe(model_.graph.nodes[body_.back()])));
    const Boundary any = exact_boundary(model_.shapes, tensors_);
    Lowered exact = lowered(any, Sizes::Mode::Exact);
    program_ = signature_of(any, exact, host_);
    add_fast_plans(any, exact);
    const Anchors anchors = recognised(exact);
    add_plan(exact, fused(exact, anchors, {}), {"any shapes and addresses", 8, Effort::Scalar}, std::nullopt);
    std::move(plans_).finish();
    program_.usage = expected_usage(model_.shapes, program_.inputs);
    add_index_limits(exact, host_, program_);
    return std::move(program_);
  }

 private:
  void add_fast_plans(const Boundary& any, const Lowered& exact) {
    const Boundary expected = likely_boundary(model_.shapes, tensors_);
    Lowered likely;
    Index guard;
    try {
      likely = lowered(expected, Sizes::Mode::Likely);
      guard = likely_guard(any, exact, expected, likely);
    } catch (const Error& error) {
      return trace_.say(fmt::format("No fast plan: with the sizes that the model expects, {}", error.what()));
    }
    const Anchors anchors = recognised(likely);
    const std::vector<AnyKernel> kernels = fused(likely, anchors, {.may_copy = true});
    const Index narrow = fits_narrow_index(likely, anchors);
    add_unpacking_plans(expected, anchors, guard);
    const auto add_narrow = [&](const std::string& label, Tier tier, Index when) {
      add_plan(likely, kernels, narrow_style(label, tier, anchors), guard * narrow * when);
    };
    const bool uses_tensor_cores =
        std::ranges::any_of(anchors.all, [](const Anchor& each) { return is_half(each.result->dtype); });

    const bool has_matrices = std::ranges::any_of(anchors.all, &Anchor::is_matrix_product);
    // The emulator can run mma, but far more slowly than plain arithmetic.
    const Index suits_mma = model_.options.plan.empty() ? less(0, architecture()) : 1;

    if (model_.options.tf32 && has_float32(anchors)) add_tf32_plans(expected, anchors, guard * suits_mma);
    if (uses_tensor_cores && (has<Product>(anchors) || has<Attention>(anchors))) add_narrow("hopper", Tier::Hopper, 1);
    // Our own products are tuned on Hopper alone, so other GPUs get NVIDIA's where it is installed. But those between
    // convolutions are short, and would spend longer on a kernel for the epilogue than they could gain.
    const bool has_short_products = anchors.convolves && uses_tensor_cores && !has<Attention>(anchors);
    if (has_matrices && !has_short_products) add_library_plan("cublaslt", likely, anchors, guard);
    const bool has_mma = uses_tensor_cores || has<QuantisedProduct>(anchors);
    if (has_mma) add_narrow("mma", Tier::Mma, suits_mma);
    if (uses_tensor_cores && has<Attention>(anchors)) add_unfused_plan(expected, guard);
    if (!uses_tensor_cores) add_narrow("expected shapes, 32-bit indices", Tier::Plain, 1);
    const Effort effort = narrow == 0 ? Effort::AllVersions : Effort::FewVersions;
    // The logits of a long prompt are enough to get here, and plain products would then be far slower than the host's.
    if (narrow != 1 && (has_mma || has<Product>(anchors))) {
      const bool is_ours = !suits_library();
      add_plan(likely, is_ours ? kernels : fused_for_library(likely, anchors),
               {"large tensors", 8, effort, is_ours ? Tier::Mma : Tier::Library}, guard * suits_mma);
    }
    if (narrow != 1 || uses_tensor_cores)
      add_plan(likely, kernels, {"expected shapes, 64-bit indices", 8, effort}, guard);
  }

  [[nodiscard]] PlanStyle narrow_style(const std::string& label, Tier tier, const Anchors& anchors) const {
    const bool precedes_library = model_.options.plan.empty() && !anchors.convolves && suits_library();
    return {label, 4, Effort::AllVersions, tier, tier == Tier::Hopper && precedes_library};
  }

  /// For a prompt. Products with other rows than the first, such as one for the last token's logits, stay packed.
  void add_unpacking_plans(const Boundary& expected, const Anchors& packed, Index guard) {
    const auto first = std::ranges::find_if(packed.all, [](const Anchor& each) { return has_many_rows(each) != 0; });
    if (first == packed.all.end()) return;
    const bool is_in_half = is_half(first->result->dtype);
    const bool is_tf32 = model_.options.tf32 && !is_in_half;
    Lowered formulas = lowered(expected, Sizes::Mode::Likely, first->result.size(kRowAxis));
    const Anchors anchors = recognised(formulas, !is_tf32);
    guard = guard * has_many_rows(*first);
    if (is_in_half) {
      add_plan(formulas, fused(formulas, anchors, {.may_copy = true}),
               narrow_style("hopper, unpacked weights", Tier::Hopper, anchors),
               guard * fits_narrow_index(formulas, anchors));
    }
    add_library_plan(is_tf32 ? "cublaslt, tf32, unpacked weights" : "cublaslt, unpacked weights", formulas, anchors,
                     guard, is_tf32);
  }

  /// cuBLASLt stores a product before we scale it, and a Gemm's may fit float16 only once it is scaled.
  [[nodiscard]] bool suits_library() const {
    return std::ranges::none_of(body_, [&](int at) {
      const Node& node = model_.graph.nodes[at];
      return node.op_type == "Gemm" && std::abs(attribute_or(node, "alpha", 1.0)) < 1 &&
             model_.shapes.tensors.at(node.outputs.front()).tensor->dtype == DType::Float16;
    });
  }

  /// `verify` knows these plans by the "tf32" in their labels.
  void add_tf32_plans(const Boundary& expected, const Anchors& found, Index guard) {
    if (!suits_library()) return;
    // Heads that the tensor cores cannot take are faster as two products than in the plain kernel.
    const bool keeps_attention = std::ranges::all_of(found.all, [](const Anchor& each) {
      return !std::holds_alternative<Attention>(each.work) || heads_suit_tensor_cores(each);
    });
    Lowered formulas = lowered(expected, Sizes::Mode::Likely);
    const Anchors anchors = recognised(formulas, keeps_attention);
    const auto suits_wgmma = [](const Anchor& each) {
      return std::holds_alternative<Product>(each.work) && !needs_library_for_tf32(each);
    };
    if (std::ranges::any_of(anchors.all, suits_wgmma)) {
      PlanStyle style = narrow_style("hopper, tf32", Tier::Hopper, anchors);
      style.allows_tf32 = true;
      add_plan(formulas, fused(formulas, anchors, {.may_copy = true, .is_for_library = needs_library_for_tf32}), style,
               guard * fits_narrow_index(formulas, anchors));
    }
    add_library_plan("cublaslt, tf32", formulas, anchors, guard, true);
    if (has<Attention>(anchors)) add_unfused_plan(expected, guard);
  }

  /// For GPUs that have no kernel for an attention but the plain one.
  void add_unfused_plan(const Boundary& expected, Index guard) {
    constexpr const char* kLabel = "unfused attention in cuBLASLt";
    if (model_.options.oldest_architecture >= kFirstWithMma) return;
    // A graft with both TF32 and half anchors asks twice.
    if (std::ranges::count(program_.plans, kLabel, &program::Plan::label) > 0) return;
    Lowered formulas = lowered(expected, Sizes::Mode::Likely);
    const Anchors products = recognised(formulas, false);
    add_library_plan(kLabel, formulas, products, guard);
  }

  void add_library_plan(const char* label, const Lowered& formulas, const Anchors& anchors, Index guard,
                        bool allows_tf32 = false) {
    if (!suits_library()) return;
    add_plan(formulas, fused_for_library(formulas, anchors),
             {label, 4, Effort::AllVersions, Tier::Library, false, allows_tf32},
             guard * fits_narrow_index(formulas, anchors));
  }

  [[nodiscard]] std::vector<AnyKernel> fused_for_library(const Lowered& formulas, const Anchors& anchors) const {
    return fused(formulas, anchors, {.may_copy = true, .is_for_library = &Anchor::is_matrix_product});
  }

  // The passes, in their order.

  [[nodiscard]] Lowered lowered(const Boundary& boundary, Sizes::Mode mode,
                                std::optional<Index> unpacking_rows = std::nullopt) const {
    return trace_.run(
        mode == Sizes::Mode::Exact ? "lower, for any sizes" : "lower, for the expected sizes",
        [&] { return lower(model_.graph, body_, boundary, mode, unpacking_rows); },
        [](const Lowered& made) { return formulas_text(made); });
  }

  [[nodiscard]] Anchors recognised(Lowered& formulas, bool finds_attention = true) const {
    const int first = formulas.formulas->tensors.size();
    return trace_.run(
        "recognise", [&] { return recognise(formulas, finds_attention); },
        [&](const Anchors& anchors) { return formulas_text(formulas, first) + anchors_text(anchors); });
  }

  [[nodiscard]] std::vector<AnyKernel> fused(const Lowered& formulas, const Anchors& anchors,
                                             const Fusing& fusing) const {
    return trace_.run(
        "fuse", [&] { return fuse(formulas, anchors, fusing); }, kernels_text);
  }

  void add_plan(const Lowered& formulas, const std::vector<AnyKernel>& kernels, const PlanStyle& style,
                std::optional<Index> guard) {
    if (guard == 0) return trace_.say(fmt::format("No plan '{}': a tensor has 2^31 elements or more", style.label));
    const std::optional<Expr> on_host = guard ? std::optional(host_(*guard)) : std::nullopt;
    program_.plans.push_back(trace_.run(
        fmt::format("schedule, emit and plan '{}'", style.label),
        [&] { return plans_.write(formulas, kernels, style, on_host); }, plan_text));
  }

  const Model& model_;
  const std::vector<int>& body_;
  const GraftTensors& tensors_;
  Trace trace_;
  HostExprs host_;
  program::Program program_;
  PlanWriter plans_{program_, host_, model_, body_};
};

}  // namespace

program::Program generate(const Model& model, const std::vector<int>& body, const GraftTensors& tensors) {
  return Generator(model, body, tensors).run();
}

}  // namespace opgraft::compiler
