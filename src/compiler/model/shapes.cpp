#include "compiler/model/shapes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "compiler/model/analysis.hpp"
#include "compiler/model/builtin.hpp"
#include "compiler/model/control_flow.hpp"
#include "compiler/model/proofs.hpp"
#include "opgraft/error.hpp"
#include "program/text.hpp"

namespace opgraft::compiler {
namespace {

/// The first with NumPy's broadcasting.
constexpr int kFirstOpset = 7;

/// Symbols by name. One that a pass found equal to other sizes stands for them in the next.
class Symbols {
 public:
  Index named(const std::string& name) {
    const auto [entry, is_new] = ids_.emplace(name, static_cast<int>(names_.size()));
    if (is_new) names_.push_back(name);
    return resolve(Index::symbol(entry->second));
  }

  /// Returns whether that taught us anything.
  bool unify(Index a, Index b) {
    a = resolve(a);
    b = resolve(b);
    // The earlier symbol stays: it is likelier to be one of the model's own names.
    if (id_of(a) < id_of(b)) std::swap(a, b);
    if (id_of(a) < 0 || !is_non_negative(b)) return false;
    bool is_circular = false;
    for_each_atom(b, [&](const Atom& atom) { is_circular = is_circular || &atom == a.atom(); });
    return !is_circular && bound_.emplace(id_of(a), b).second;
  }

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

 private:
  static int id_of(Index size) {
    const Atom* atom = size.atom();
    return atom != nullptr && atom->kind == Atom::Kind::Symbol ? atom->id : -1;
  }

  [[nodiscard]] Index resolve(Index size) const {
    return Substitution([&](const Atom& symbol) -> std::optional<Index> {
      const auto found = bound_.find(symbol.id);
      return found == bound_.end() ? std::nullopt : std::optional(resolve(found->second));
    })(size);
  }

  std::map<std::string, int> ids_;
  std::vector<std::string> names_;
  std::map<int, Index> bound_;
};

class ShapePass {
 public:
  ShapePass(const ModelGraph& graph, const std::vector<Builtin>& builtins, Symbols& symbols)
      : graph_(graph), builtins_(builtins), symbols_(symbols) {
    result_.formulas = std::make_unique<Formulas>(Formulas{graph.opset, Sizes(Sizes::Mode::Likely)});
    for (const Declared& declared : graph.declared) declared_[declared.name] = &declared;
  }

  Analysis run() && {
    visit_all();
    result_.formulas->fresh_symbol = nullptr;
    return std::move(result_);
  }

  std::vector<Declared> results() && {
    visit_all();
    return describe_all(graph_.outputs);
  }

 private:
  void visit_all() {
    for (const auto& [name, constant] : graph_.constants) {
      if (dtype_from_onnx(constant.dtype) && constant.shape.size() <= kMaxRank)
        record(name, tensors().constant(constant));
    }
    for (const Declared& input : graph_.inputs) add(input);
    for (const Node& node : graph_.nodes) result_.nodes.push_back(visit(node));
  }

  /// Of the node that is being visited.
  [[nodiscard]] int position() const { return static_cast<int>(result_.nodes.size()); }

  Tensors& tensors() { return result_.formulas->tensors; }

  std::function<Index()> fresh_symbols(const std::string& tensor) {
    return [this, tensor, made = 0]() mutable { return symbols_.named(fmt::format("{}#{}", tensor, made++)); };
  }

  void record(const std::string& name, Tensor tensor) {
    if (!tensor->elements) {
      const Tensor guessed = tensors().guessed(tensor->dtype, tensor->shape, fresh_symbols(name + "[]"));
      if (guessed->elements) tensor = guessed;
    }
    ModelShapes::TensorFacts facts{tensor, std::vector<std::optional<std::int64_t>>(tensor->shape.size())};
    result_.tensors.insert_or_assign(name, std::move(facts));
  }

  /// Does nothing for a tensor that is known already, or that no kernel could take.
  void add(const Declared& declared, bool is_inferred = false) {
    const auto& [name, code, dims] = declared;
    const auto dtype = dtype_from_onnx(code);
    if (!dtype || !dims || dims->size() > kMaxRank || name.empty() || result_.tensors.contains(name)) return;

    Shape shape;
    for (const Declared::Dim& dim : *dims) {
      const auto* number = dim ? std::get_if<std::int64_t>(&*dim) : nullptr;
      const auto* text = dim ? std::get_if<std::string>(&*dim) : nullptr;
      if (number != nullptr && *number >= 0) {
        shape.emplace_back(*number);
        continue;
      }
      const bool is_named = text != nullptr && !text->empty() && *text != "?";
      const std::string symbol = is_named ? *text : fmt::format("{}:{}", name, shape.size());
      const auto described = described_sizes_.find(symbol);
      shape.push_back(described != described_sizes_.end() ? described->second : symbols_.named(symbol));
    }
    record(name, tensors().in_memory(*dtype, shape));
    if (is_inferred) result_.inferred.insert(name);
  }

  /// With a name for each size that is no constant, which `add` reads back.
  Declared described(const std::string& name) {
    const auto found = result_.tensors.find(name);
    if (found == result_.tensors.end()) return {name, stated_type(graph_, name), std::nullopt};
    std::vector<Declared::Dim> dims;
    for (const Index size : found->second.tensor->shape) {
      if (const auto number = size.constant()) {
        dims.emplace_back(*number);
      } else if (const Atom* atom = size.atom(); atom != nullptr && atom->kind == Atom::Kind::Symbol) {
        dims.emplace_back(symbols_.names().at(atom->id));
      } else {
        const std::string& text =
            size_names_.emplace(size.identity(), fmt::format("{}:{}", name, dims.size())).first->second;
        described_sizes_.emplace(text, size);
        dims.emplace_back(text);
      }
    }
    return {name, static_cast<int>(found->second.tensor->dtype), std::move(dims)};
  }

  std::vector<Declared> describe_all(const std::vector<std::string>& names) {
    std::vector<Declared> all(names.size());
    std::ranges::transform(names, all.begin(), [&](const std::string& name) { return described(name); });
    return all;
  }

  void follow(const Node& node) {
    const auto first = result_.tensors.find(node.inputs.empty() ? "" : node.inputs.front());
    const auto results_of = [&](const ModelGraph& inner) {
      Symbols own;
      return ShapePass(inner, builtins_, own).results();
    };
    Flow flow = follow_control_flow(
        graph_, position(),
        {[&](const std::string& name) { return described(name); }, results_of,
         first == result_.tensors.end() ? std::nullopt : std::optional(first->second.tensor), false});
    result_.subgraphs[position()] = std::move(flow.subgraphs);
    for (const Declared& output : flow.outputs) add(output, true);
  }

  /// For the outputs that no rule has given.
  void add_outputs(const Node& node) {
    const auto is_unknown = [&](const std::string& name) { return !name.empty() && !result_.tensors.contains(name); };
    if (is_control_flow(node)) follow(node);
    for (const std::string& name : node.outputs) {
      if (const auto found = declared_.find(name); found != declared_.end()) add(*found->second);
    }
    if (std::ranges::none_of(node.outputs, is_unknown)) return;
    if (graph_.infer) {
      for (const Declared& output : graph_.infer(position(), describe_all(node.inputs), false)) add(output, true);
    }
    const auto lost = std::ranges::find_if(node.inputs, [&](const auto& name) { return origins_.contains(name); });
    const Node* origin = lost == node.inputs.end() ? &node : origins_.at(*lost);
    for (const std::string& name : node.outputs) {
      if (is_unknown(name)) origins_.emplace(name, origin);
    }
  }

  [[nodiscard]] std::string why_unknown(const std::string& name) const {
    if (const int code = stated_type(graph_, name); code != 0) supported_dtype(code);
    const auto origin = origins_.find(name);
    return fmt::format(
        "the type or rank of its input '{}' is unknown{}", name,
        origin == origins_.end() ? "" : ", because opgraft cannot tell what " + describe(*origin->second) + " gives");
  }

  ModelShapes::NodeFacts visit(const Node& node) {
    ModelShapes::NodeFacts facts;
    try {
      apply_rule(node, facts);
    } catch (const Error& error) {
      if (facts.refusal.empty()) facts.refusal = error.what();
    }
    add_outputs(node);
    facts.is_shape_arithmetic = facts.refusal.empty() && facts.builtin == nullptr;
    for (const std::string& output : node.outputs) {
      if (output.empty()) continue;
      facts.is_shape_arithmetic = facts.is_shape_arithmetic && result_.tensors.at(output).tensor.is_known();
    }
    return facts;
  }

  [[nodiscard]] std::pair<const Rule*, const Builtin*> rule_and_builtin(const Node& node) const {
    const std::string name = qualified_op_type(node);
    if (node.version > kNewestOpset) return {find_rule(node), nullptr};
    const auto is_data = [&](const std::string& input) {
      const auto found = result_.tensors.find(input);
      return found != result_.tensors.end() && !found->second.tensor.is_known();
    };
    for (const Builtin& builtin : builtins_) {
      if (builtin.only_from_data.contains(name) && std::ranges::none_of(node.inputs, is_data)) continue;
      if (const auto found = builtin.rules.find(name); found != builtin.rules.end()) return {&found->second, &builtin};
    }
    return {find_rule(node), nullptr};
  }

  void apply_rule(const Node& node, ModelShapes::NodeFacts& facts) {
    const Rule* rule = nullptr;
    std::tie(rule, facts.builtin) = rule_and_builtin(node);
    if (rule == nullptr || (rule->role == Rule::Role::Host && facts.builtin == nullptr)) {
      facts.refusal = "opgraft has no generator for " + program::printable(qualified_op_type(node));
    }
    if (rule == nullptr && is_control_flow(node))
      facts.refusal = "the host runs it, and only the nodes inside it can be grafted";
    if (rule == nullptr) return;
    if (graph_.opset < kFirstOpset && node.inputs.size() > 1 && facts.builtin == nullptr) {
      Op::fail(fmt::format("opset {} broadcasts by other rules; convert the model with onnx.version_converter",
                           graph_.opset));
    }

    std::vector<std::optional<Tensor>> inputs;
    std::vector<std::string> read = node.inputs;
    read.insert(read.end(), node.captures.begin(), node.captures.end());
    for (const std::string& name : read) {
      const auto found = result_.tensors.find(name);
      if (found == result_.tensors.end() && !name.empty()) {
        result_.lacking_input.insert(position());
        Op::fail(why_unknown(name));
      }
      inputs.push_back(name.empty() ? std::nullopt : std::optional(found->second.tensor));
    }
    Formulas& formulas = *result_.formulas;
    formulas.fresh_symbol = fresh_symbols(node.outputs.empty() ? node.name : node.outputs.front());
    const int first_made = tensors().size();
    Op op(node, inputs, formulas);
    const Outputs outputs = rule->apply(op);

    for (std::size_t at = 0; at < node.outputs.size(); ++at) {
      if (node.outputs[at].empty()) continue;
      if (at >= outputs.size()) Op::fail(fmt::format("opgraft does not generate its output '{}'", node.outputs[at]));
      const Tensor made = outputs[at];
      record(node.outputs[at], op.refusal().empty() ? made : tensors().in_memory(made->dtype, made->shape));
    }
    if (!op.refusal().empty()) Op::fail(op.refusal());
    op.refuse_unread_attributes();
    for (int id = first_made; id < tensors().size(); ++id) {
      const Value formula = tensors().at(id)->formula;
      if (const auto contraction = as_contraction(tensors().at(id))) {
        facts.contractions.push_back(*contraction);
      } else if (formula && (formula->kind == ValueNode::Kind::Reduce || formula->kind == ValueNode::Kind::Scan)) {
        ++facts.reductions;
      }
    }
  }

  const ModelGraph& graph_;
  const std::vector<Builtin>& builtins_;
  Symbols& symbols_;
  std::unordered_map<std::string, const Declared*> declared_;
  /// For a tensor of unknown type or rank, the first node on the way to it whose result we cannot tell.
  std::unordered_map<std::string, const Node*> origins_;
  std::unordered_map<const void*, std::string> size_names_;
  std::unordered_map<std::string, Index> described_sizes_;
  Analysis result_;
};

}  // namespace

int stated_type(const Graph& graph, const std::string& name) {
  if (const auto constant = graph.constants.find(name); constant != graph.constants.end())
    return constant->second.dtype;
  for (const std::vector<Declared>* values : {&graph.inputs, &graph.declared}) {
    if (const auto found = std::ranges::find(*values, name, &Declared::name); found != values->end())
      return found->dtype;
  }
  return 0;
}

Analysis expect_shapes(const ModelGraph& graph, const std::vector<Builtin>& builtins) {
  Symbols symbols;
  Analysis shapes = ShapePass(graph, builtins, symbols).run();
  // Sizes that the nodes expect to be equal share a symbol the second time round.
  bool learned = false;
  for (const auto& [a, b] : shapes.formulas->sizes.equalities()) learned = symbols.unify(a, b) || learned;
  if (learned) shapes = ShapePass(graph, builtins, symbols).run();
  shapes.symbol_names = symbols.names();
  return shapes;
}

Analysis analyse(const ModelGraph& graph, const std::vector<Builtin>& builtins) {
  Analysis shapes = expect_shapes(graph, builtins);
  prove(graph, builtins, shapes);
  return shapes;
}

}  // namespace opgraft::compiler
