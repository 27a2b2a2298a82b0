// ONNX's LinearAttention, and ONNX Runtime's namesake.
#include <bit>
#include <cmath>

#include "builtins/builtins.hpp"
#include "builtins/state_space/call.hpp"
#include "compiler/plan/relocation.hpp"

namespace opgraft::builtins {
namespace state_space {
namespace {

using compiler::Op;

enum Input : std::uint8_t { Query, Key, Value, Past, Decay, Beta };

constexpr int kThreads = 128;  // as in linear_attention.cuh
constexpr std::int64_t kLargestKey = 512;
constexpr std::int64_t kSharedFloats = 10 << 10;
constexpr std::int64_t kMostTokens = 32;

constexpr const char* kKernel = R"(
struct Config {{
  using Element = {};
  using State = {};
  static constexpr int kKeyHeads = {}, kStateHeads = {}, kKeySize = {}, kValueSize = {};
  static constexpr int kQueries = {}, kDecays = {}, kBetas = {}, kLanes = {}, kOwn = {}, kTokens = {};
  static constexpr bool kDecodes = {};
}};
using Element = Config::Element;
using State = Config::State;

extern "C" __global__ void __launch_bounds__({}) linear_attention(
    const Element* query, const Element* key, const Element* value, const State* past, const Element* decay,
    const Element* beta, Element* output, State* present, State* states, og::uint64 tokens) {{
  og::state_space::linear_attention<Config>({{query, key, value, past, decay, beta, output, present, states, tokens, {}}});
}}
)";

struct Layer {
  explicit Layer(Op& op) : query_heads(op.integer("q_num_heads")), key_heads(op.integer("kv_num_heads")) {
    op.ignore("chunk_size");  // a hint that changes no result
    if (op.flag("state_window")) Op::fail("opgraft takes it only with one state, and no state_window");
    const std::int64_t value_heads = op.integer("v_num_heads", 0);
    heads = value_heads != 0 ? value_heads : key_heads;
    if (std::min({query_heads, key_heads, heads}) < 1 || query_heads % key_heads != 0 || heads % key_heads != 0 ||
        (value_heads != 0 && query_heads != key_heads))
      Op::fail(
          "either its q_num_heads or its v_num_heads must be a multiple of its positive kv_num_heads, and the other "
          "equal to that");
    key_size = width_of(op, Query) / query_heads;
    value_size = width_of(op, Value) / heads;
    if (key_size < 1 || value_size < 1)
      Op::fail("its query and its value must have an element for each of their heads");

    const std::string rule = op.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
    if (op.has(Decay) != rule.starts_with("gated") || op.has(Beta) != rule.ends_with("delta"))
      Op::fail(
          fmt::format("a decay belongs to the gated rules and a beta to the delta rules, and its rule is '{}'", rule));
    if (op.has(Decay)) decays = width_of(op, Decay) == heads ? 1 : key_size;
    if (op.has(Beta)) betas = width_of(op, Beta) == 1 ? 1 : heads;
    scale = op.real("scale", 0);
    if (scale == 0) scale = 1 / std::sqrt(static_cast<double>(key_size));

    require_type_of_first(op, {Key, Value, Decay, Beta});
    const DType state = op.input(op.has(Past) ? Past : Query)->dtype;
    dtypes = {op.float_input(Query, 3)->dtype, state, state};
    if (!op.has(Key)) Op::fail("it needs a key");
    if (key_size > kLargestKey || token_floats() > kSharedFloats)
      op.refuse("its key heads are wider than 512, or too many queries share one");
  }

  template <class Size>
  [[nodiscard]] Signature<Size> signature(const std::vector<Size>& query) const {
    const auto of_tokens = [&](std::int64_t width) { return std::vector<Size>{query[0], query[1], width}; };
    const std::vector<Size> state{query[0], heads, key_size, value_size};
    return {{of_tokens(query_heads * key_size), of_tokens(key_heads * key_size), of_tokens(heads * value_size), state,
             of_tokens(heads * decays), of_tokens(betas)},
            {of_tokens(heads * queries() * value_size), state, {query[0], query[1], heads, key_size, value_size}}};
  }

  [[nodiscard]] std::int64_t queries() const { return query_heads / key_heads; }
  /// Each has about 16 elements of a column.
  [[nodiscard]] std::int64_t lanes() const {
    return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>((key_size + 15) / 16)));
  }
  [[nodiscard]] std::int64_t own() const { return (key_size + 4 * lanes() - 1) / (4 * lanes()) * 4; }
  /// In shared memory.
  [[nodiscard]] std::int64_t token_floats() const {
    return (queries() + (decays > 1 ? 2 : 1)) * lanes() * own() + kThreads / lanes() + 5;
  }

  std::int64_t query_heads, key_heads, heads, key_size, value_size, decays = 0, betas = 0;
  double scale;
  std::vector<DType> dtypes;  ///< of the outputs
};

compiler::Outputs shape_rule(Op& op) {
  const Layer layer(op);
  return checked_outputs(op, layer.signature(op.input(Query)->shape), layer.dtypes);
}

program::Program compile(const compiler::Model& model, const std::vector<int>& members,
                         const std::vector<std::string>& outputs) {
  const compiler::Node& node = model.graph.nodes[members.front()];
  Op op = op_of(model, node);
  const Layer layer(op);
  ProgramBuilder builder(model);
  const std::vector<Expr> query = builder.input(node.inputs[Query]).shape;
  std::vector<program::Argument> arguments = pointers(builder, node, layer.signature(query), layer.dtypes, outputs);
  arguments.emplace_back(program::Integer{query[1], 8});
  PlanBuilder plan;
  // The state's way through shared memory must fit beside a token.
  const Expr is_one_token = layer.token_floats() <= kSharedFloats / 2 ? equal(query[1], 1) : 0;
  for (const bool decodes : {true, false}) {
    const Expr when = compiler::folded(Expr::Op::Equal, is_one_token, decodes ? 1 : 0);
    if (compiler::is_constant(when, 0)) continue;
    const int module = builder.module(
        {"state_space/linear_attention.cuh"},
        fmt::format(kKernel, type_name(layer.dtypes[0]), type_name(layer.dtypes[1]), layer.key_heads, layer.heads,
                    layer.key_size, layer.value_size, layer.queries(), layer.decays, layer.betas, layer.lanes(),
                    layer.own(), decodes ? 1 : std::min(kSharedFloats / layer.token_floats(), kMostTokens), decodes,
                    kThreads, compiler::literal_text(compiler::literal(DType::Float32, layer.scale))));
    plan.then({decodes ? "linear attention, one token" : "linear attention", when,
               program::Launch{
                   .module = module,
                   .entry = "linear_attention",
                   .grid = {query[0] * layer.heads * ceil_div(Expr(layer.value_size), kThreads / layer.lanes()), 1, 1},
                   .block = {kThreads, 1, 1},
                   .arguments = arguments}});
  }
  builder.add(std::move(plan).finish("plain"));
  return std::move(builder).finish();
}

}  // namespace
}  // namespace state_space

compiler::Builtin linear_attention_builtin() {
  const compiler::Rule rule{state_space::shape_rule};
  return {.name = "linear_attention",
          .rules = {{"LinearAttention", rule}, {"com.microsoft::LinearAttention", rule}},
          .compile = state_space::compile};
}

}  // namespace opgraft::builtins
