#include "compiler/emit/names.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;
using Words = std::vector<std::string>;

constexpr std::size_t kMostWords = 4;

/// How much a word tells. A name has only the words of the best rank that its kernel has.
enum class Rank : std::uint8_t { Notable, Arithmetic, Logic, Conversion };

Rank rank_of(Function function) {
  constexpr std::array<Function, 9> kArithmetic{"absolute", "add",          "divide", "maximum", "minimum",
                                                "multiply", "multiply_add", "negate", "subtract"};
  constexpr std::array<Function, 5> kLogic{"equal", "is_nan", "less", "less_equal", "select"};
  if (function == "cast") return Rank::Conversion;
  if (std::ranges::count(kArithmetic, function) > 0) return Rank::Arithmetic;
  return std::ranges::count(kLogic, function) > 0 || function.starts_with("logical_") ? Rank::Logic : Rank::Notable;
}

/// Without what tells the variants of a function apart, as in "sigmoid_for_half".
Function family_of(Function function) {
  if (function == "one_plus_erf") return "gelu";
  return function.substr(0, std::min(function.find("_for_"), function.find("_by_")));
}

std::string reduction_word(Value value) {
  const Function function = value->function;
  const Function word = function == "add" ? "sum" : function == "multiply" ? "prod" : function.substr(0, 3);
  return fmt::format("{}{}", value->kind == Kind::Scan ? "cum" : "", word);
}

/// Puts `word` in the place of `parts`, if all of them are there.
void abbreviate(Words& words, const Words& parts, const std::string& word) {
  const auto is_part = [&](const std::string& each) { return std::ranges::count(parts, each) > 0; };
  if (std::ranges::count_if(words, is_part) != std::ssize(parts)) return;
  *std::ranges::find_if(words, is_part) = word;
  std::erase_if(words, is_part);
}

/// In the order in which the kernel first does each, and none of a rank past `worst`.
Words words_of(const std::vector<const Kernel*>& kernels, Rank worst) {
  std::map<Rank, Words> ranked;
  const auto add = [&](Rank rank, const std::string& word) {
    if (rank <= worst && std::ranges::count(ranked[rank], word) == 0) ranked[rank].push_back(word);
  };
  for (const Kernel* kernel : kernels) {
    for (const Value value : kernel->values()) {
      if (value->kind == Kind::Reduce || value->kind == Kind::Scan) add(Rank::Notable, reduction_word(value));
      if (value->kind == Kind::Checked && !kernel->scatters()) add(Rank::Notable, "gather");
      if (value->kind == Kind::Clamped) add(Rank::Notable, "sample");
      if (value->kind == Kind::Apply) add(rank_of(family_of(value->function)), std::string(family_of(value->function)));
    }
    if (kernel->scatters()) add(Rank::Notable, "scatter");
  }
  if (ranked.empty()) return {};
  Words words = ranked.begin()->second;
  if (kernels.front()->stores_columns()) {
    abbreviate(words, {"max", "exp", "sum"}, "softmax");
    abbreviate(words, {"sum", "sqrt"}, "norm");
  }
  words.resize(std::min(words.size(), kMostWords));
  return words;
}

std::string work_of(const Kernel& kernel) {
  Words words = words_of({&kernel}, Rank::Conversion);
  if (words.empty()) words.emplace_back(kernel.loads().empty() ? "fill" : "copy");
  return fmt::format("opgraft_{}", fmt::join(words, "_"));
}

/// What follows the name of the anchor's main loop.
std::string suffix_of(const AnchoredKernel& kernel) {
  std::vector<const Kernel*> epilogues;
  for (const AnchoredKernel::Part& part : kernel.parts) epilogues.push_back(&part.epilogue);
  std::string suffix = kernel.parts.size() > 1 ? fmt::format("_x{}", kernel.parts.size()) : "";
  if (kernel.parts.front().interleave > 0) return suffix + "_rotary";
  if (kernel.parts.front().streams.size() > 1) suffix += "_gated";
  for (const std::string& word : words_of(epilogues, Rank::Arithmetic)) suffix += "_" + word;
  return suffix;
}

}  // namespace

void name_after_work(const AnyKernel& kernel, std::vector<Emitted>& versions) {
  const auto* anchored = std::get_if<AnchoredKernel>(&kernel);
  const std::string text = anchored != nullptr ? suffix_of(*anchored) : work_of(std::get<Kernel>(kernel));
  for (Emitted& version : versions) {
    const auto* first = std::get_if<program::Launch>(&version.steps.front().action);
    if (first == nullptr) continue;
    const std::string name = anchored != nullptr ? first->entry + text : text;
    version.source.replace(version.source.rfind(first->entry + "("), first->entry.size(), name);
    for (program::Step& step : version.steps) {
      if (auto* launch = std::get_if<program::Launch>(&step.action)) launch->entry = name;
    }
  }
}

}  // namespace opgraft::compiler
