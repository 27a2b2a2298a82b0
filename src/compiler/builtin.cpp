#include "compiler/builtin.hpp"

#include <algorithm>
#include <variant>

namespace opgraft::compiler {
namespace {

/// Modules keep their places, since plans refer to them by number, but lose their source and are compiled for nothing.
void blank_unused_modules(program::Program& program) {
  std::vector<bool> is_used(program.modules.size());
  for (const program::Plan& plan : program.plans) {
    for (const program::Step& step : plan.steps) {
      if (const auto* launch = std::get_if<program::Launch>(&step.action)) is_used.at(launch->module) = true;
    }
  }
  for (std::size_t index = 0; index < is_used.size(); ++index) {
    if (!is_used[index]) program.modules[index] = {};
  }
}

}  // namespace

bool keep_only_plans(program::Program& program, const std::string& prefix) {
  const auto is_kept = [&](const program::Plan& plan) { return plan.label.starts_with(prefix); };
  if (std::ranges::none_of(program.plans, is_kept)) return false;
  std::erase_if(program.plans, std::not_fn(is_kept));
  blank_unused_modules(program);
  const std::string message =
      "it was built with only the plan '" + prefix +
      "', which cannot serve these inputs on this device, or lacks a library. Build it without --plan";
  program.plans.push_back({"none", std::nullopt, {}, {{message, 1, program::Refusal{}}}});
  return true;
}

}  // namespace opgraft::compiler
