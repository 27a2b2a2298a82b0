#include "compiler/schedule/layout.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

namespace opgraft::compiler {
namespace {

constexpr int kMostAxes = kMaxRank / 2;  ///< for rows, and for columns

/// The indices of the kernel that `var` goes into.
std::vector<Index> indices_of(const Kernel& kernel, VarId var) {
  std::vector<Index> indices;
  std::unordered_set<const void*> seen;
  const auto add = [&](Index index) {
    if ((index.vars() & bit(var)) != 0 && seen.insert(index.identity()).second) indices.push_back(index);
  };
  for (const Value value : kernel.values()) {
    if (value->kind != ValueNode::Kind::Scan) std::ranges::for_each(value->indices, add);
  }
  for (const Store& store : kernel.stores) add(store.offset);
  return indices;
}

std::vector<Index> substituted(std::vector<Index> indices, const Bindings& bindings) {
  Substitution substitute([&](const Atom& leaf) {
    const auto bound = leaf.kind == Atom::Kind::Var ? bindings.find(leaf.id) : bindings.end();
    return bound == bindings.end() ? std::nullopt : std::optional(bound->second);
  });
  for (Index& index : indices) index = substitute(index);
  return indices;
}

/// The largest size that divides the extent of `axis`, and that some index divides `axis` by.
std::optional<Index> outermost_divisor(const std::vector<Index>& indices, Index axis, Index extent) {
  std::optional<Index> found;
  for (const Index index : indices) {
    for_each_atom(index, [&](const Atom& atom) {
      if (!atom.is_division() || atom.is_size || atom.a != axis || atom.b == extent) return;
      if (mod(extent, atom.b) == 0 && (!found || mod(atom.b, *found) == 0)) found = atom.b;
    });
  }
  return found;
}

Shape axes_of(const Kernel& kernel, VarId var, Index extent) {
  const std::vector<Index> flat = indices_of(kernel, var);
  std::vector<Index> indices;
  Shape shape{extent};
  // Axes are peeled off from the outside in, for as long as something divides what is left.
  while (true) {
    indices = substituted(flat, {{var, linearize(axis_vars(shape), shape)}});
    const auto inner = outermost_divisor(indices, axis_vars(shape).back(), shape.back());
    if (!inner || std::ssize(shape) == kMostAxes) break;
    shape.back() = floor_div(shape.back(), *inner);
    shape.push_back(*inner);
  }
  // Neighbours are joined again where every index runs on from the inner one into the outer.
  const Coords coords = axis_vars(shape);
  Shape joined{shape.front()};
  for (int axis = 1; axis < std::ssize(shape); ++axis) {
    if (substituted(indices, {{axis - 1, 0}, {axis, coords[axis - 1] * shape[axis] + coords[axis]}}) == indices) {
      joined.back() = joined.back() * shape[axis];
    } else {
      joined.push_back(shape[axis]);
    }
  }
  return joined;
}

/// Coordinates in `shape` for lane `lane` of chunk `chunk`.
Coords chunk_coords(Shape shape, VarId chunk, VarId lane, int lanes) {
  shape.back() = floor_div(shape.back(), lanes);
  Coords coords = delinearize(Index::var(chunk, count(shape)), shape);
  coords.back() = coords.back() * lanes + Index::var(lane, lanes);
  return coords;
}

}  // namespace

double likely(Index size) {
  constexpr double kGuess = 100;
  double total = 0;
  for (const Term& term : size.terms())
    total += static_cast<double>(term.coefficient) * std::pow(kGuess, static_cast<double>(term.factors.size()));
  return std::max(total, 1.0);
}

Layout find_layout(const Kernel& kernel) {
  const Shape rows = axes_of(kernel, kRow, kernel.rows);
  const Shape columns = axes_of(kernel, kColumn, kernel.columns);
  Shape shape = rows;
  shape.insert(shape.end(), columns.begin(), columns.end());
  const Coords coords = axis_vars(shape);
  const auto middle = coords.begin() + std::ssize(rows);
  const Bindings bindings{{kRow, linearize({coords.begin(), middle}, rows)},
                          {kColumn, linearize({middle, coords.end()}, columns)}};
  return {kernel.with(bindings), shape, static_cast<int>(rows.size())};
}

Layout Layout::reordered(const std::vector<int>& order, int rows) const {
  Layout moved{kernel, {}, rows};
  Bindings bindings;
  for (const int axis : order) {
    bindings.emplace(axis, Index::var(moved.rank(), shape[axis]));
    moved.shape.push_back(shape[axis]);
  }
  moved.kernel = kernel.with(bindings);
  moved.kernel.rows = count(moved.rows());
  moved.kernel.columns = count(moved.columns());
  return moved;
}

Layout Layout::with_last_axes_joined() const {
  const int last = rank() - 1;
  Layout joined = *this;
  joined.shape.pop_back();
  joined.shape.back() = joined.shape.back() * shape[last];
  const Index both = joined.var(last - 1);
  joined.kernel = kernel.with({{last - 1, floor_div(both, shape[last])}, {last, mod(both, shape[last])}});
  return joined;
}

Kernel Layout::chunked(int row_lanes, int lanes) const {
  Coords coords = chunk_coords(rows(), kRow, kRowLane, row_lanes);
  for (const Index coord : chunk_coords(columns(), kChunk, kLane, lanes)) coords.push_back(coord);
  return kernel.with(bind_axes(coords));
}

double Layout::weight(const Access& access) const {
  double bytes = size_of(access.dtype);
  for (int axis = 0; axis < rank(); ++axis) {
    if ((access.offset.vars() & bit(axis)) != 0) bytes *= likely(shape[axis]);
  }
  return bytes;
}

bool Layout::runs_along(const Access& access, int axis) const {
  if (2 * likely(shape[axis]) * size_of(access.dtype) < kVectorBytes) return false;
  // A remainder, a minimum or a quotient only wraps, stops or slows the run.
  return std::ranges::any_of(access.offset.terms(), [&](const Term& term) {
    if (std::abs(term.coefficient) != 1 || term.factors.size() != 1) return false;
    return term.factors[0]->vars == bit(axis) && term.factors[0]->kind != Atom::Kind::Lookup;
  });
}

bool Layout::abuts_next_row(const Access& access, int axis) const {
  for (int column = row_axes; column < rank(); ++column) {
    if ((access.offset.vars() & bit(column)) == 0) return false;
  }
  const std::int64_t run = step_along(access.offset, var(row_axes - 1));
  return run > 1 && run * size_of(access.dtype) < 4 * kVectorBytes && shape[axis] == run &&
         steps_by_one(access.offset, var(axis));
}

int Layout::natural_lanes(int axis) const {
  int widest = 0;
  for (const Access& access : accesses(kernel)) {
    if (steps_by_one(access.offset, var(axis))) widest = std::max(widest, size_of(access.dtype));
  }
  return widest == 0 ? 1 : kVectorBytes / widest;
}

int Layout::lanes_of_loads() const {
  int widest = 1;
  for (const Value load : kernel.loads()) {
    if ((load->vars & bit(rank() - 1)) != 0) widest = std::max(widest, size_of(load->dtype));
  }
  return kVectorBytes / widest;
}

}  // namespace opgraft::compiler
