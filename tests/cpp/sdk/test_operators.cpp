// An SDK library for the tests: operators that show what they were given, and operators that break each rule.
// Those with a `cuda` factory run on the mock driver, whose memory is the host's.
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <sstream>

#include "opgraft/library.hpp"
#include "opgraft/scratch.hpp"

namespace opgraft {
namespace {

/// Its attributes, as text.
class Echo final : public Operator {
 public:
  explicit Echo(const Node& node) : Echo(node, text_of(node)) {}

  void run(Context& context) const override { std::ranges::copy(text_, output<std::uint8_t>(context, 0).begin()); }

 private:
  Echo(const Node& node, std::string text) : Operator(node, {{std::ssize(text)}}), text_(std::move(text)) {}

  static std::string text_of(const Node& node) {
    std::ostringstream text;
    text << node.attribute<std::int64_t>("int") << '|' << node.attribute<float>("float") << '|'
         << node.attribute<std::string>("string") << '|';
    for (const std::int64_t value : node.attribute<std::vector<std::int64_t>>("ints")) text << value << ',';
    text << '|';
    for (const float value : node.attribute<std::vector<float>>("floats")) text << value << ',';
    return text.str();
  }

  std::string text_;
};

/// Every other element of the flattened input, by way of two pieces of scratch.
template <typename In, typename Out>
struct EveryOther final : Operator {
  explicit EveryOther(const Node& node) : Operator(node, {{ceil_div(product(node.inputs[0].shape), 2)}}) {}

  static Expr product(const Dimensions& shape) {
    Expr result = 1;
    for (const Expr& size : shape) result = result * size;
    return result;
  }

  [[nodiscard]] std::size_t scratch_bytes(std::span<const Tensor> inputs) const override {
    return ScratchAllocator::room_for(1) + inputs[0].size() * sizeof(In);
  }

  void run(Context& context) const override {
    const std::span x = context.inputs()[0].as<In>();
    if (x.empty()) return;
    ScratchAllocator scratch(context, scratch_bytes(context.inputs()));
    *scratch.allocate(1) = 1;
    auto* const copy = reinterpret_cast<In*>(scratch.allocate(x.size_bytes()));
    if (reinterpret_cast<std::uintptr_t>(copy) % 64 != 0) throw Error("the scratch is misaligned");
    std::ranges::copy(x, copy);
    const std::span y = output<Out>(context, 0);
    for (std::size_t index = 0; index < y.size(); ++index) y[index] = static_cast<Out>(copy[2 * index]);
  }
};

/// For a vector, two rows: the positions of its positive elements, and those elements. Then `extra` + their count.
struct Positives final : Operator {
  explicit Positives(const Node& node)
      : Operator(node, {{2, node.inputs[0].shape.at(0)}, {}}), extra(node.attribute<std::int64_t>("extra")) {}

  [[nodiscard]] std::size_t scratch_bytes(std::span<const Tensor> inputs) const override {
    return inputs[0].size() * sizeof(float);
  }

  void run(Context& context) const override {
    const std::span x = context.inputs()[0].as<float>();
    const std::span rows = output<float>(context, 0);
    auto* const values = static_cast<float*>(context.scratch(x.size_bytes()));
    std::size_t count = 0;
    for (std::size_t index = 0; index < x.size(); ++index) {
      if (x[index] <= 0) continue;
      rows[count] = static_cast<float>(index);
      values[count++] = x[index];
    }
    std::copy_n(values, count, rows.data() + count);
    output<std::int32_t>(context, 1)[0] = static_cast<std::int32_t>(count + extra);
  }

  std::int64_t extra;
};

/// Copies its input, but for the mistake that its attribute names.
struct Faulty final : Operator {
  explicit Faulty(const Node& node) : Operator(node, shapes(node)), mistake(node.attribute<std::string>("mistake")) {
    if (mistake == "throws at first") throw std::invalid_argument("a bad node");
    if (mistake == "unlisted attribute") static_cast<void>(node.attribute<float>("other"));
  }

  static std::vector<Dimensions> shapes(const Node& node) {
    const auto& mistake = node.attribute<std::string>("mistake");
    if (mistake == "no shapes") return {};
    if (mistake == "no such axis") return {{Expr::axis(0, 5)}};
    if (mistake == "negative size") return {{node.inputs[0].shape[0] - 100}};
    return {node.inputs[0].shape};
  }

  [[nodiscard]] std::size_t scratch_bytes(std::span<const Tensor> /*inputs*/) const override {
    return mistake == "huge scratch" ? std::size_t{1} << 60U : 16;
  }

  void run(Context& context) const override {
    if (mistake == "throws") throw std::runtime_error("line one\n\xff");
    if (mistake == "throws an int") throw 7;
    if (mistake == "no output") return;
    if (mistake == "other shape") context.output(0, {});
    if (mistake == "other type") output<std::int32_t>(context, 0);
    if (mistake == "output twice") output<float>(context, 0);
    if (mistake == "no such output") output<float>(context, 1);
    if (mistake == "more scratch") context.scratch(17);
    if (mistake == "scratch twice") context.scratch(1);
    if (mistake == "full scratch") ScratchAllocator(context, 16).allocate(17);
    if (mistake == "bad data") pending = true;
    context.scratch(scratch_bytes({}));
    std::ranges::copy(context.inputs()[0].as<float>(), output<float>(context, 0).begin());
  }

  [[nodiscard]] std::optional<std::string> take_fault() const override {
    return pending.exchange(false) ? std::optional("an index is out of range") : std::nullopt;
  }

  std::string mistake;
  mutable std::atomic<bool> pending = false;
};

template <typename In, typename Out>
Definition every_other(DType in, DType out) {
  return {"test", "EveryOther", {in}, {out}, {}, make<EveryOther<In, Out>>, make<EveryOther<In, Out>>};
}

}  // namespace

std::vector<Definition> define_operators() {
  using enum DType;
  const std::vector<Attribute> echoed{required<std::int64_t>("int"),
                                      {"float", 0.5F},
                                      {"string", "none"},
                                      {"ints", std::vector<std::int64_t>{7}},
                                      {"floats", std::vector<float>{}}};
  const std::vector<OutputType> rows_and_count{{Float32, ExactSize{.axis = 1, .count = 1}}, Int32};
  return {{"test", "Echo", {Float32}, {UInt8}, echoed, make<Echo>},
          every_other<float, float>(Float32, Float32),
          every_other<std::int32_t, std::int64_t>(Int32, Int64),
          {"test", "Positives", {Float32}, rows_and_count, {{"extra", 0}}, make<Positives>, make<Positives>},
          {"test", "Faulty", {Float32}, {Float32}, {required<std::string>("mistake")}, make<Faulty>},
          {"test.other", "OnlyCuda", {Float32}, {Float32}, {}, {}, make<EveryOther<float, float>>}};
}

}  // namespace opgraft
