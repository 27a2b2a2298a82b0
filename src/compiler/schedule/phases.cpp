#include "compiler/schedule/phases.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

/// Sorts the reductions by how many others they wait for, one after another.
std::vector<Phase> group_reductions(const Kernel& kernel, bool in_parts) {
  std::vector<Phase> phases;
  std::unordered_map<const ValueNode*, std::size_t> levels;
  for (const Value value : kernel.all(Kind::Reduce)) {
    std::size_t level = 0;
    for (const Value inner : reachable(value->operands)) {
      if (inner->kind == Kind::Reduce) level = std::max(level, levels.at(inner.get()) + 1);
    }
    levels.emplace(value.get(), level);
    phases.resize(std::max(phases.size(), level + 1));
    phases[level].reductions.push_back(value);
  }
  const std::vector<Value> scans = kernel.all(Kind::Scan);
  if (in_parts && !scans.empty()) phases.emplace_back().reductions = scans;
  phases.emplace_back().scans = scans;
  return phases;
}

/// Whether it is the NaN for a bad index (`Op::define_gathered`), whose condition reads only what the address does.
bool guards_a_gather(Value value) {
  if (value->function != "select" || !std::isnan(as_number(value->operands[2]).value_or(0))) return false;
  Value test = value->operands[0];
  if (test->function == "logical_and") test = test->operands[1];
  return std::ranges::any_of(
      test->operands, [](Value side) { return side->kind == Kind::Position && !lookups_in(side->indices[0]).empty(); });
}

class Splitter {
 public:
  Splitter(const Kernel& kernel, bool resident) : kernel_(kernel), resident_(resident) {}

  Phases run(bool in_parts) && {
    result_.phases = group_reductions(kernel_, in_parts);
    std::vector<int> live(result_.phases.size());
    for (phase_ = 0; phase_ < result_.phases.size(); ++phase_) {
      Phase& phase = result_.phases[phase_];
      seen_.clear();
      for (const Value reduction : phase.reductions) visit(reduction->operands[0]);
      for (const Value scan : phase.scans) visit(scan->operands[0]);
      // What the stores of a scan load may depend on its results.
      for (const Store& store : kernel_.stores) {
        if (!phase.reductions.empty() || !phase.scans.empty() || store.once_per_row) continue;
        visit(store.value);
        visit_address(store.offset);
      }
      auto& [direct, gathered] = phase.early_loads;
      if (std::ssize(direct) + std::ssize(gathered) > kMaxEarlyLoads) phase.early_loads = {};
      for (const auto& wave : phase.early_loads) {
        for (const Value load : wave) live[phase_] += is_for_address_.contains(load.get()) ? 0 : size_of(load->dtype);
      }
      for (const Value scan : phase.scans) live[phase_] += size_of(scan->dtype);
    }
    for (const auto& [node, last] : last_use_) {
      for (std::size_t phase = computed_in_.at(node) + 1; phase <= last; ++phase) live[phase] += size_of(node->dtype);
    }
    result_.bytes_per_column = *std::ranges::max_element(live);
    return std::move(result_);
  }

 private:
  /// Weights are the same for every row, so they are in the cache and are read where they are used.
  [[nodiscard]] bool is_cached(Value load) const {
    return kernel_.rows != 1 && (load->vars & (bit(kRow) | bit(kRowLane))) == 0;
  }

  void visit_address(Index offset) {
    for (const Value value : reachable(lookups_in(offset), false)) {
      const bool is_direct = value->kind == Kind::Load && lookups_in(value->indices[0]).empty();
      if (!is_direct || !varies_by_column(value->vars) || is_cached(value) || computed_in_.contains(value.get()) ||
          !seen_.insert(value.get()).second) {
        continue;
      }
      result_.phases[phase_].early_loads[0].push_back(value);
      is_for_address_.insert(value.get());
    }
  }

  void visit(Value value) {
    if (!varies_by_column(value->vars) || !seen_.insert(value.get()).second) return;
    if (guards_a_gather(value)) {
      if ((value->operands[0]->vars & (bit(kChunk) | bit(kLane))) == bit(kChunk))
        result_.phases[phase_].guards.push_back(value->operands[0]);
      return visit(value->operands[1]);
    }
    const bool is_load = value->kind == Kind::Load;
    const bool widens_a_load = value->function == "cast" && value->operands[0]->kind == Kind::Load;
    const bool is_worth_keeping = is_load ? !is_cached(value) : value->kind == Kind::Apply && !widens_a_load;
    if (resident_ && is_worth_keeping && !computed_in_.emplace(value.get(), phase_).second) {
      result_.kept.insert(value.get());
      last_use_[value.get()] = phase_;
      return;
    }
    if (is_load) ++result_.loads;
    if (is_load && !is_cached(value)) {
      visit_address(value->indices[0]);
      result_.phases[phase_].early_loads[lookups_in(value->indices[0]).empty() ? 0 : 1].push_back(value);
    }
    for (const Value operand : value->operands) visit(operand);
  }

  const Kernel& kernel_;
  bool resident_;
  Phases result_;
  std::size_t phase_ = 0;
  std::unordered_set<const ValueNode*> seen_;
  std::unordered_set<const ValueNode*> is_for_address_;
  std::unordered_map<const ValueNode*, std::size_t> computed_in_;
  std::unordered_map<const ValueNode*, std::size_t> last_use_;
};

}  // namespace

Kernel with_spreads(const Kernel& kernel) {
  const auto has_reduction = [](Value value) {
    return std::ranges::any_of(reachable({value}), [](Value each) { return each->kind == Kind::Reduce; });
  };
  Rewriter rewrite{Bindings()};
  bool has_variance = false;
  for (const Value total : kernel.all(Kind::Reduce)) {
    const Value square = total->operands[0];
    if (total->function != "add" || total->dtype != DType::Float32 || limit_of(total) ||
        square->function != "multiply" || square->operands[0] != square->operands[1] ||
        square->operands[0]->function != "subtract")
      continue;
    const Value element = square->operands[0]->operands[0];
    const Value centre = square->operands[0]->operands[1];
    if (varies_by_column(centre->vars) || !has_reduction(centre) || has_reduction(element)) continue;
    const Value length = cast(position(total->indices[0]), DType::Float32);
    const Value mean = reduce("add", total->indices[0], element) / length;
    const Value spread = reduce(kSpread, total->indices[0], element);
    // The sum over no elements is 0, though their mean is NaN.
    const Value about_centre = spread + length * (mean - centre) * (mean - centre);
    rewrite.preset(total, mean == centre ? spread : select(length > 0.0, about_centre, spread));
    has_variance = true;
  }
  return has_variance ? kernel.with(rewrite) : kernel;
}

Phases split_phases(const Kernel& kernel, bool resident, bool in_parts) {
  return Splitter(kernel, resident).run(in_parts);
}

}  // namespace opgraft::compiler
