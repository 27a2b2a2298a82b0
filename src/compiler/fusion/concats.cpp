#include "compiler/fusion/concats.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

/// Pieces must start at whole vectors, or their kernels would lose their wide accesses.
constexpr int kPieceMultiple = 8;

/// Where a tensor whose rows are `width` long lies in a Concat whose rows are `pitch` long.
struct Home {
  int tensor, concat;
  std::int64_t width, pitch, start;

  auto operator<=>(const Home&) const = default;
  [[nodiscard]] Index moved(Index offset) const {
    return floor_div(offset, width) * pitch + start + mod(offset, width);
  }
};

/// Some columns of a Concat.
struct Piece {
  Kernel kernel;  ///< stores only those
  std::int64_t width;
  std::optional<Home> copies;  ///< where a tensor would have to lie for the kernel to have nothing to do
};

bool is_scratch(const Lowered& lowered, Tensor tensor) {
  return tensor->formula && tensor->formula->kind != Kind::Scatter &&
         std::ranges::none_of(lowered.outputs, [&](Tensor output) { return output->id == tensor->id; });
}

/// Where each piece of the last axis starts, and where that ends. Any such cuts are right; only a Concat's are useful.
std::set<std::int64_t> cuts_in(Tensor tensor) {
  const auto pitch = tensor.rank() > 0 ? tensor->shape.back().constant() : std::nullopt;
  if (!pitch || tensor->formula->function != "select") return {};
  std::set<std::int64_t> cuts{0, *pitch};
  for (const Value read : reachable({tensor->formula})) {
    for (const Index index : read->kind == Kind::Read ? read->indices : Coords()) {
      const std::int64_t start = (axis_vars(tensor->shape).back() - index).constant().value_or(0);
      if (start > 0 && start < *pitch) cuts.insert(start);
    }
  }
  return std::ranges::all_of(cuts, [](auto cut) { return cut % kPieceMultiple == 0; }) ? cuts
                                                                                       : std::set<std::int64_t>();
}

/// The load that `value` only widens and narrows again, if it is one.
Value copied_by(Value value) {
  const DType dtype = value->dtype;
  while (value->function == "cast" && (value->dtype == dtype || value->dtype == compute_type(dtype)))
    value = value->operands[0];
  return value->kind == Kind::Load && value->dtype == dtype && value->indices[1] == 1 ? value : Value();
}

Piece piece_of(const Lowered& lowered, const Kernel& kernel, Tensor concat, std::int64_t start, std::int64_t width) {
  const std::int64_t pitch = concat->shape.back().constant().value_or(1);
  const Index rows = count(range(concat->shape, 0, concat.rank() - 1));
  const Index row = Index::var(kRow, rows);
  const Index within = Index::var(kChunk, width);
  const Kernel by_rows = kernel.with({{kColumn, row * pitch + start + within}});
  const Index column = Index::var(kColumn, rows * width);
  Piece piece{by_rows.with({{kRow, floor_div(column, width)}, {kChunk, mod(column, width)}}), width, std::nullopt};
  piece.kernel.columns = rows * width;

  const Value load = copied_by(by_rows.stores.front().value);
  if (!load || by_rows.stores.front().offset != row * pitch + start + within) return piece;
  const Tensor source = lowered.formulas->tensors.at(static_cast<int>(load->number));
  const std::int64_t own_width = floor_div(count(source->shape), rows).constant().value_or(0);
  const auto first = (load->indices[0] - row * own_width - within).constant();
  if (first && *first >= 0 && *first + width <= own_width && count(source->shape) == rows * own_width &&
      is_scratch(lowered, source))
    piece.copies = Home{source->id, concat->id, own_width, pitch, start - *first};
  return piece;
}

/// Gives the values with their loads redirected to `home`.
void redirect_loads(const Home& home, const std::vector<Value>& values, Rewriter& rewrite) {
  for (const Value load : values) {
    if (load->kind != Kind::Load || load->number != home.tensor) continue;
    rewrite.preset(load, intern({.kind = Kind::Load,
                                 .dtype = load->dtype,
                                 .number = home.concat,
                                 .indices = {home.moved(rewrite(load->indices[0])), rewrite(load->indices[1])}}));
  }
}

void move_to(const Home& home, Kernel& kernel) {
  const auto is_moved = [&](Value load) { return load->number == home.tensor; };
  if (std::ranges::any_of(kernel.loads(), is_moved)) {
    Rewriter rewrite({});
    redirect_loads(home, kernel.values(), rewrite);
    kernel = kernel.with(rewrite);
  }
  for (Store& store : kernel.stores) {
    if (store.tensor == home.tensor) store = {home.concat, home.moved(store.offset), store.value, store.once_per_row};
  }
}

/// How many neighbouring elements each row of the operand has, if it is one that we can move.
std::optional<Index> row_length(const Anchor& anchor, const Operand* operand) {
  const auto* product = std::get_if<Product>(&anchor.work);
  const auto* depthwise = std::get_if<Depthwise>(&anchor.work);
  if (product != nullptr && operand == &product->left) return product->depth;
  if (depthwise != nullptr && operand == &depthwise->image) return anchor.result.size(kColumnAxis);
  return std::nullopt;
}

/// False where an operand would no longer lie at fixed strides.
bool move_to(const Home& home, Anchor& anchor) {
  for (Value* formula : anchor.formulas()) {
    Rewriter rewrite({});
    redirect_loads(home, reachable({*formula}), rewrite);
    *formula = rewrite(*formula);
  }
  for (Operand* operand : anchor.operands()) {
    if (operand->tensor != home.tensor) continue;
    const std::optional<Index> length = row_length(anchor, operand);
    if (!length || at_most(mod(operand->offset, home.width) + *length, home.width) != 1) return false;
    for (const VarId axis : {kBatchAxis, kHeadAxis, kRowAxis}) {
      Index& stride = operand->strides.at(axis);
      if (mod(stride, home.width) != 0) return false;
      stride = floor_div(stride, home.width) * home.pitch;
    }
    *operand = {home.concat, home.moved(operand->offset), operand->strides};
  }
  return true;
}

/// Changes nothing, and returns false, where some kernel needs the tensor as it is.
bool move_to(const Home& home, std::vector<AnyKernel>& kernels) {
  std::vector<AnyKernel> moved = kernels;
  for (AnyKernel& any : moved) {
    if (auto* kernel = std::get_if<Kernel>(&any)) {
      if (kernel->original == home.tensor) return false;
      move_to(home, *kernel);
      continue;
    }
    for (AnchoredKernel::Part& part : std::get<AnchoredKernel>(any).parts) {
      move_to(home, part.epilogue);
      if (!std::ranges::all_of(part.streams, [&](Anchor& stream) { return move_to(home, stream); })) return false;
    }
  }
  kernels = std::move(moved);
  return true;
}

std::vector<Piece> pieces_of(const Lowered& lowered, const AnyKernel& any) {
  const auto* kernel = std::get_if<Kernel>(&any);
  if (kernel == nullptr || kernel->reduces || kernel->stores.size() != 1 || kernel->when != 1) return {};
  const Tensor concat = lowered.formulas->tensors.at(kernel->stores.front().tensor);
  if (!is_scratch(lowered, concat) || kernel->columns != count(concat->shape)) return {};
  std::vector<Piece> pieces;
  std::int64_t start = 0;
  for (const std::int64_t end : cuts_in(concat)) {
    if (end > start) pieces.push_back(piece_of(lowered, *kernel, concat, start, end - start));
    start = end;
  }
  return pieces;
}

}  // namespace

void write_into_concats(const Lowered& lowered, const std::set<int>& pinned, std::vector<AnyKernel>& kernels) {
  for (std::ptrdiff_t at = 0; at < std::ssize(kernels); ++at) {
    std::vector<Piece> pieces = pieces_of(lowered, kernels[at]);
    // The halves of a Split may be neighbours again.
    std::map<Home, std::int64_t> covered;
    for (const Piece& piece : pieces) {
      if (piece.copies && !pinned.contains(piece.copies->tensor)) covered[*piece.copies] += piece.width;
    }
    std::set<int> moved;
    for (const auto& [home, width] : covered) {
      if (width != home.width || moved.contains(home.tensor) || !move_to(home, kernels)) continue;
      moved.insert(home.tensor);
      std::erase_if(pieces, [&home = home](const Piece& piece) { return piece.copies == home; });
      for (Piece& piece : pieces) move_to(home, piece.kernel);
    }
    if (moved.empty()) continue;
    kernels.erase(kernels.begin() + at--);
    for (const Piece& piece : pieces) kernels.emplace(kernels.begin() + ++at, piece.kernel);
  }
}

}  // namespace opgraft::compiler
