#include "compiler/anchors/versions.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "compiler/anchors/quantised_versions.hpp"
#include "compiler/emit/module_source.hpp"

namespace opgraft::compiler {
namespace {

std::string definition(const std::string& name, const Lines& members) {
  return fmt::format("{};\n\n", fmt::join(block("struct " + name, members), "\n"));
}

}  // namespace

void Versions::add(Index when, const std::function<void()>& write) {
  when_ = when * result_.unserved;
  if (when_ == 0) return;
  conditions_ = 1;
  alignments_.clear();
  write();
  std::vector<Emitted> written = std::exchange(emitted_, {});
  if (when_ * conditions_ == 0 || std::ranges::count(served_, when * conditions_) > 0) return;
  served_.push_back(when * conditions_);
  for (Emitted& emitted : written) {
    emitted.steps.front().when = context_.host(when_ * conditions_);
    result_.versions.push_back(std::move(emitted));
  }
  for (const auto& [tensor, bytes] : alignments_)
    result_.alignments[tensor] = std::max(result_.alignments[tensor], bytes);
  result_.unserved = result_.unserved * negate(when * conditions_);
}

program::Buffer Versions::once(const void* key, const std::function<program::Buffer()>& write) {
  if (const auto known = context_.shared.find(key); known != context_.shared.end()) return known->second;
  when_ = 1;
  const program::Buffer buffer = write();
  result_.ahead = std::exchange(emitted_, {});
  return context_.shared[key] = buffer;
}

Parameters& Versions::parameters() {
  if (!parameters_) parameters_.emplace(context_.index_bytes, context_.buffers, context_.host, true, constants_);
  return *parameters_;
}

void Versions::require_vectors(const Operand& operand) { require_vectors(operand, kVectorBytes / size_of(dtype_)); }

void Versions::require_vectors(const Operand& operand, int lanes) {
  alignments_[operand.tensor] = std::max(alignments_[operand.tensor], lanes * size_of(dtype_));
  conditions_ = conditions_ * equal(mod(operand.offset, lanes), 0);
  // One axis has the stride 1, and another that has it at some sizes is as bad as any odd stride.
  bool has_unit = false;
  for (auto stride = operand.strides.rbegin(); stride != operand.strides.rend(); ++stride) {
    if (*stride != 1 || std::exchange(has_unit, true)) conditions_ = conditions_ * equal(mod(*stride, lanes), 0);
  }
}

std::string Versions::pointer(const Operand& operand, bool in_vectors) {
  if (in_vectors) require_vectors(operand);
  const std::string start = parameters().buffer(operand.tensor, dtype_, false);
  return operand.offset == 0 ? start : fmt::format("{} + {}", start, index(operand.offset));
}

std::string Versions::pointer_to_runs(const Operand& operand, int lanes) {
  if (lanes > 1) require_vectors(operand, lanes);
  return pointer(operand, false);
}

std::string Versions::pointer(const std::string& type, const program::Buffer& buffer) {
  return parameters().declare(type + "*", fmt::format("scratch{}", parameters().declarations().size()), buffer);
}

std::string Versions::tensor_map(const Operand& operand, const std::vector<VarId>& axes, const Shape& sizes,
                                 const std::vector<int>& box, int swizzle_bytes) {
  require_vectors(operand);
  const int bytes = size_of(dtype_);
  program::TensorMap map{
      memory(operand.tensor).buffer, on_host(operand.offset * bytes), bytes, {}, {}, box, swizzle_bytes, is_tf32()};
  for (std::size_t at = 0; at < axes.size(); ++at) {
    const Index stride = operand.strides.at(axes[at]);
    map.sizes.push_back(on_host(stride == 0 ? 1 : sizes[at]));
    if (at > 0) map.strides.push_back(on_host(stride == 0 ? kVectorBytes : stride * bytes));
    // A row that is repeated, or a stride that is 0 only at some sizes, is not for TMA.
    if (stride != 0) conditions_ = conditions_ * either(less(0, stride), at_most(sizes[at], 1));
    if (stride == 0 && axes[at] >= kRowAxis) conditions_ = conditions_ * at_most(sizes[at], 1);
  }
  const std::string name = fmt::format("map{}", parameters().declarations().size());
  return "&" + parameters().declare("const __grid_constant__ og::hopper::TensorMap", name, map);
}

std::string Versions::adopt(const std::string& kind, const Functor& functor) {
  conditions_ = conditions_ * functor.when;
  for (const auto& [tensor, bytes] : functor.alignments) alignments_[tensor] = std::max(alignments_[tensor], bytes);
  auto known = std::ranges::find(functors_, functor.members, &std::pair<std::string, Lines>::second);
  if (known == functors_.end())
    known = functors_.emplace(known, fmt::format("{}{}", kind, functors_.size()), functor.members);
  std::vector<std::string> fields;
  for (std::size_t at = 0; at < functor.parameters.size(); ++at) {
    const std::string& declaration = functor.parameters[at];
    const std::size_t space = declaration.rfind(' ');
    const std::string name = fmt::format("{}_{}", declaration.substr(space + 1), parameters().declarations().size());
    fields.push_back(parameters().declare(declaration.substr(0, space), name, functor.arguments[at]));
  }
  return fmt::format("{}{{{}}}", known->first, fmt::join(fields, ", "));
}

std::string Versions::epilogue(const AnchoredKernel::Part& part, int lanes) {
  return adopt("Epilogue", write_epilogue(part.epilogue, part.sums(), style(lanes), context_.buffers, context_.host));
}

std::string Versions::windows(Value formula, Index depth, int lanes) {
  const Functor functor = write_windows(formula, depth, dtype_, style(lanes), context_.buffers, context_.host);
  return fmt::format("og::product::windows<Config::Element>({})", adopt("Window", functor));
}

std::string Versions::score(const Attention& attention, int lanes) {
  return adopt("Score", write_score(attention, style(lanes), context_.buffers, context_.host));
}

std::string Versions::state(const Attention& attention, int lanes) {
  return adopt("Mask", write_state(attention, style(lanes), context_.buffers, context_.host));
}

void Versions::launch(const AnchorLaunch& launch) {
  Lines config{"using Index = ::Index;", fmt::format("using Element = {};", type_name(dtype_))};
  config.insert(config.end(), launch.config.begin(), launch.config.end());
  std::string text = "#include \"memory.cuh\"\n";
  for (const std::string& header : {launch.header, launch.further_header})
    text += header.empty() ? "" : fmt::format("#include \"{}\"\n", header);
  text += fmt::format("\n// {}\nusing Index = og::uint{};\n\n{}", launch.label, 8 * context_.index_bytes,
                      definition("Config", config));
  for (const auto& [name, members] : std::exchange(functors_, {})) text += definition(name, members);
  const std::string bounds =
      launch.blocks_per_multiprocessor == 0 ? "" : fmt::format(", {}", launch.blocks_per_multiprocessor);
  const std::string head =
      fmt::format("extern \"C\" __global__ void __launch_bounds__({}{}) {}(\n    {})", launch.threads, bounds,
                  launch.entry, fmt::join(parameters().declarations(), ",\n    "));
  const program::Launch action{.module = 0,
                               .entry = launch.entry,
                               .grid = {on_host(launch.blocks), 1, 1},
                               .block = {launch.threads, 1, 1},
                               .cluster = launch.cluster,
                               .shared_bytes = on_host(launch.shared_bytes),
                               .arguments = parameters().arguments(0),
                               .overlaps = true};
  emitted_.push_back({module_source(fmt::format("{}{}\n", text, fmt::join(block(head, launch.body), "\n"))),
                      {{launch.label, 1, action}},
                      launch.targets});
  parameters_.reset();
}

void Versions::call(const std::string& label, program::LibraryCall call) {
  emitted_.push_back({"", {{label, 1, std::move(call)}}});
}

KernelVersions anchor_versions(const AnchoredKernel& kernel, Tier tier, Effort effort, AnchorContext& context) {
  if (std::holds_alternative<QuantisedProduct>(kernel.anchor().work)) return quantised_versions(kernel, tier, context);
  const auto& work = kernel.anchor().work;
  // A depthwise kernel owes its speed to fixed offsets, which only the fast plans need.
  const auto* product = std::get_if<Product>(&work);
  const bool shares_code = product != nullptr ? product->is_layer
                                              : std::holds_alternative<Depthwise>(work) &&
                                                    (context.index_bytes == 8 || effort == Effort::Scalar);
  Versions versions(context, kernel.anchor().result->dtype, shares_code ? Constants::Passed : Constants::InSource);
  if (std::holds_alternative<Product>(work)) add_product_versions(kernel, tier, effort, versions);
  if (std::holds_alternative<Attention>(work)) add_attention_versions(kernel, tier, versions);
  if (std::holds_alternative<Depthwise>(work)) add_depthwise_versions(kernel, effort, versions);
  return std::move(versions).finish();
}

}  // namespace opgraft::compiler
