#include "compiler/select/cost.hpp"

#include <algorithm>
#include <map>

#include "compiler/ops/rules.hpp"
#include "program/evaluation.hpp"

namespace opgraft::compiler {
namespace {

constexpr std::int64_t kAssumedSize = 64;
constexpr int kArchitecture = 90;
constexpr int kMultiprocessors = 132;

/// The op type's own entry, or else that of its longest prefix.
double host_slowdown(const HostCosts& costs, const Node& node) {
  if (const auto own = costs.slowdowns.find(node.op_type); own != costs.slowdowns.end()) return own->second;
  for (auto length = std::ssize(node.op_type); length >= 0; --length) {
    const auto found = costs.slowdowns.find(node.op_type.substr(0, length) + "*");
    if (found != costs.slowdowns.end()) return found->second;
  }
  return 1;
}

class Estimator {
 public:
  Estimator(const Model& model, const HostCosts& costs) : model_(model), costs_(costs) {}

  double on_host(const Node& node) {
    double written = 0;
    for (const std::string& name : node.outputs) written += bytes_of(name);
    double moved = written;
    for (const std::string& name : node.inputs) {
      const bool is_sampled = node.op_type.starts_with("Gather") || node.op_type == "Slice";
      const double read = is_sampled ? std::min(bytes_of(name), written) : bytes_of(name);
      read_[name] = std::max(read_[name], read);
      moved += read;
    }
    if (is_view(node)) return 0;
    return host_slowdown(costs_, node) *
           (costs_.node_microseconds + costs_.launch_microseconds + moved / costs_.bytes_per_microsecond);
  }

  /// Call it after `on_host` for the graft's nodes, which tells how much of each input is read.
  double as_graft(const program::Program& program) {
    std::vector<std::vector<std::int64_t>> shapes;
    for (const program::Input& input : program.inputs) shapes.push_back(shape_of(input.name));
    for (std::size_t at = 0; at < shapes.size(); ++at)
      inputs_.push_back({program.inputs[at].dtype, shapes[at], nullptr});
    const auto plan = std::ranges::find_if(
        program.plans, [&](const program::Plan& each) { return !each.guard || !value_of(*each.guard).is_zero(); });

    double time = costs_.node_microseconds;
    // Each is written about once, however many steps are given its address.
    for (const program::Output& output : program.outputs) time += bytes_of(output.name) / costs_.bytes_per_microsecond;
    for (const program::Step& step : plan->steps) {
      if (!value_of(step.when).is_zero())
        time += costs_.launch_microseconds + bytes_moved(program, *plan, step) / costs_.bytes_per_microsecond;
    }
    return time;
  }

 private:
  double bytes_moved(const program::Program& program, const program::Plan& plan, const program::Step& step) {
    const auto bytes_in = [&](const program::Buffer& buffer) -> double {
      if (buffer.kind == program::Buffer::Kind::Input) return read_[program.inputs[buffer.index].name];
      return buffer.kind == program::Buffer::Kind::Scratch ? number_of(plan.scratch[buffer.index]) : 0;
    };
    if (const auto* fill = std::get_if<program::Fill>(&step.action)) return bytes_in(fill->target);
    if (const auto* copy = std::get_if<program::Copy>(&step.action))
      return bytes_in(copy->source) + bytes_in(copy->target);
    double bytes = 0;
    if (const auto* launch = std::get_if<program::Launch>(&step.action)) {
      for (const program::Argument& argument : launch->arguments) {
        if (const auto* buffer = std::get_if<program::Buffer>(&argument)) bytes += bytes_in(*buffer);
      }
    }
    return bytes;
  }

  std::vector<std::int64_t> shape_of(const std::string& tensor) {
    std::vector<std::int64_t> shape;
    for (const Index size : model_.shapes.tensors.at(tensor).tensor->shape)
      shape.push_back(std::max<std::int64_t>(typical_(size).constant().value_or(kAssumedSize), 0));
    return shape;
  }

  double bytes_of(const std::string& tensor) {
    if (!model_.shapes.tensors.contains(tensor)) return 0;
    double bytes = size_of(model_.shapes.tensors.at(tensor).tensor->dtype);
    for (const std::int64_t size : shape_of(tensor)) bytes *= static_cast<double>(size);
    return bytes;
  }

  [[nodiscard]] program::Value value_of(const Expr& expr) const {
    program::ExprTable table;
    program::Recorder recorder(table);
    const program::Slot slot = recorder.need(expr);
    program::Evaluation evaluation(
        table.rows(), {.inputs = inputs_, .architecture = kArchitecture, .multiprocessors = kMultiprocessors});
    evaluation.run(recorder.cut());
    return evaluation.value(slot);
  }

  [[nodiscard]] double number_of(const Expr& expr) const { return static_cast<double>(value_of(expr).number); }

  const Model& model_;
  const HostCosts& costs_;
  Substitution typical_{[](const Atom&) { return std::optional<Index>(kAssumedSize); }};
  std::map<std::string, double> read_;
  std::vector<opgraft::Tensor> inputs_;
};

}  // namespace

Cost estimate(const Model& model, const HostCosts& costs, const std::vector<int>& members,
              const program::Program& program) {
  Estimator estimator(model, costs);
  double host = 0;
  for (const int at : members) host += estimator.on_host(model.graph.nodes[at]);
  return {host, estimator.as_graft(program)};
}

}  // namespace opgraft::compiler
