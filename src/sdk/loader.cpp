#include "sdk/loader.hpp"

#include <fmt/core.h>

#include <memory>
#include <utility>

#include "platform/shared_library.hpp"
#include "program/expr_table.hpp"
#include "program/text.hpp"
#include "sdk/marshal.hpp"

namespace opgraft::sdk {
namespace {

using Handle = std::unique_ptr<const void, void (*)(const void*)>;

Dimensions unpack_shape(abi::List<abi::Row> rows, abi::List<std::uint32_t> sizes) {
  std::vector<Expr> values;
  const auto earlier = [&](std::int64_t slot) { return values.at(static_cast<std::size_t>(slot)); };
  for (const abi::Row& row : items(rows)) {
    const std::optional<Expr::Op> op = program::op_named(text(row.op));
    if (!op) throw Error("an output's shape uses an operation that this version of opgraft does not know");
    values.push_back(program::is_binary(*op) ? Expr::binary(*op, earlier(row.first), earlier(row.second))
                                             : Expr::leaf(*op, row.first, row.second));
  }
  Dimensions shape;
  for (const std::uint32_t slot : items(sizes)) shape.push_back(earlier(slot));
  return shape;
}

std::vector<Dimensions> output_shapes(const abi::Table& table, const void* op) {
  std::vector<Dimensions> shapes;
  check(table.shapes(op, &shapes, [](void* receiver, abi::List<abi::Row> rows, abi::List<std::uint32_t> sizes) {
    return to_failure([&] { static_cast<std::vector<Dimensions>*>(receiver)->push_back(unpack_shape(rows, sizes)); });
  }));
  return shapes;
}

class LoadedOperator final : public Operator {
 public:
  LoadedOperator(const abi::Table& table, Handle op, const Node& node)
      : Operator(node, output_shapes(table, op.get())), table_(table), op_(std::move(op)) {}

  [[nodiscard]] std::size_t scratch_bytes(std::span<const Tensor> inputs) const override {
    std::size_t bytes = 0;
    check(table_.scratch_bytes(op_.get(), list_of(pack(inputs)), &bytes));
    return bytes;
  }

  [[nodiscard]] std::size_t max_scratch_bytes(std::span<const Tensor> smallest,
                                              std::span<const Tensor> largest) const override {
    std::size_t bytes = 0;
    check(table_.max_scratch_bytes(op_.get(), list_of(pack(smallest)), list_of(pack(largest)), &bytes));
    return bytes;
  }

  void run(Context& context) const override {
    const std::vector<abi::Tensor> inputs = pack(context.inputs());
    const abi::Call call{
        .inputs = list_of(inputs),
        .stream = context.stream(),
        .is_trial = context.is_trial(),
        .host = &context,
        .output =
            [](void* host, std::size_t index, abi::List<std::int64_t> shape, void** address) {
              return to_failure([&] { *address = static_cast<Context*>(host)->output(index, items(shape)); });
            },
        .scratch =
            [](void* host, std::size_t bytes, void** address) {
              return to_failure([&] { *address = static_cast<Context*>(host)->scratch(bytes); });
            }};
    check(table_.run(op_.get(), &call));
  }

  [[nodiscard]] std::optional<std::string> take_fault() const override {
    if (const abi::Failure fault = table_.take_fault(op_.get())) return fault;
    return std::nullopt;
  }

 private:
  const abi::Table& table_;
  Handle op_;
};

Factory factory(const abi::Table& table, const void* definition, Placement placement) {
  return [&table, definition, placement](const Node& node) {
    std::vector<std::size_t> ranks;
    std::vector<abi::Attribute> attributes;
    for (const Node::Input& input : node.inputs) ranks.push_back(input.shape.size());
    for (const auto& [name, value] : node.attributes) attributes.push_back(pack(name, value, false));
    const abi::Node packed{list_of(node.name), placement == Placement::Cuda, list_of(ranks), list_of(attributes)};
    const void* op = nullptr;
    check(table.create(definition, &packed, &op));
    return std::make_unique<LoadedOperator>(table, Handle(op, table.destroy), node);
  };
}

Definition unpack_definition(const abi::Table& table, const abi::Definition& packed) {
  Definition definition{.domain = text(packed.domain), .name = text(packed.name)};
  for (const std::int32_t code : items(packed.inputs)) definition.inputs.push_back(unpack_dtype(code));
  for (const abi::Output& output : items(packed.outputs)) {
    OutputType& type = definition.outputs.emplace_back(unpack_dtype(output.dtype));
    if (output.exact_axis >= 0) type.exact = ExactSize{output.exact_axis, output.exact_count};
  }
  for (const abi::Attribute& attribute : items(packed.attributes)) definition.attributes.push_back(unpack(attribute));
  if (packed.has_cpu != 0) definition.cpu = factory(table, packed.handle, Placement::Cpu);
  if (packed.has_cuda != 0) definition.cuda = factory(table, packed.handle, Placement::Cuda);
  return definition;
}

const abi::Table& open_table(const std::filesystem::path& path) {
  // A bare file name would be looked for on the system's library path.
  const platform::SharedLibrary library(std::filesystem::absolute(path), platform::SharedLibrary::Unload::Never);
  auto* const entry = library.find<abi::Entry>(abi::kEntryName);
  if (entry == nullptr) throw Error("it was not built with opgraft_add_operator_library");
  const void* const table = entry(abi::kVersion);
  if (table == nullptr) throw Error("it was built with a newer opgraft. Upgrade opgraft");
  return *static_cast<const abi::Table*>(table);
}

}  // namespace

std::vector<OpType> load_library(const std::filesystem::path& path) {
  struct Found {
    const abi::Table& table;
    std::vector<Definition> definitions;
  };
  try {
    Found found{open_table(path), {}};
    check(found.table.define(&found, [](void* receiver, const abi::Definition* definition) {
      Found& so_far = *static_cast<Found*>(receiver);
      return to_failure([&] { so_far.definitions.push_back(unpack_definition(so_far.table, *definition)); });
    }));
    return group(std::move(found.definitions));
  } catch (const Error& error) {
    throw Error(fmt::format("cannot load the library {}: {}", program::quote(path.string()), error.what()));
  }
}

}  // namespace opgraft::sdk
