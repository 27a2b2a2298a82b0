#include "compiler/schedule/layout.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

namespace opgraft::compiler {
namespace {

constexpr int kMostAxes = kMaxRank / 2;  ///< for rows, and for columns

/// The divisions that `var` goes into.
std::vector<Index> divisions_of(const Kernel& kernel, VarId var) {
  std::vector<Index> indices;
  for (const Value value : kernel.values()) indices.insert(indices.end(), value->indices.begin(), value->indices.end());
  for (const Store& store : kernel.stores) indices.push_back(store.offset);
  std::vector<Index> found;
  std::unordered_set<const Atom*> seen;
  for (const Index index : indices) {
    for_each_atom(index, [&](const Atom& atom) {
      if (atom.is_division() && atom.vars == bit(var) && seen.insert(&atom).second) found.emplace_back(atom);
    });
  }
  return found;
}

/// Peels axes off the range of `var` from the outside in, for as long as something divides by what is left.
Shape axes_of(const Kernel& kernel, VarId var, Index extent) {
  const std::vector<Index> divisions = divisions_of(kernel, var);
  Shape shape{extent};
  while (std::ssize(shape) < kMostAxes) {
    const Coords coords = axis_vars(shape);
    Substitution onto_axes([&](const Atom& leaf) {
      return leaf.kind == Atom::Kind::Var && leaf.id == var ? std::optional(linearize(coords, shape)) : std::nullopt;
    });
    std::optional<Index> inner;
    for (const Index division : divisions) {
      for_each_atom(onto_axes(division), [&](const Atom& atom) {
        if (!atom.is_division() || atom.is_size || atom.a != coords.back() || atom.b == shape.back()) return;
        if (mod(shape.back(), atom.b) == 0 && (!inner || mod(atom.b, *inner) == 0)) inner = atom.b;
      });
    }
    if (!inner) break;
    shape.back() = floor_div(shape.back(), *inner);
    shape.push_back(*inner);
  }
  return shape;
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
  if (likely(shape[axis]) * size_of(access.dtype) < kVectorBytes / 2) return false;
  // A remainder, a minimum or a quotient only wraps, stops or slows the run.
  return std::ranges::any_of(access.offset.terms(), [&](const Term& term) {
    if (std::abs(term.coefficient) != 1 || term.factors.size() != 1) return false;
    return term.factors[0]->vars == bit(axis) && term.factors[0]->kind != Atom::Kind::Lookup;
  });
}

int Layout::natural_lanes(int axis) const {
  int widest = 0;
  for (const Access& access : accesses(kernel)) {
    if (steps_by_one(access.offset, var(axis))) widest = std::max(widest, size_of(access.dtype));
  }
  return widest == 0 ? 1 : kVectorBytes / widest;
}

}  // namespace opgraft::compiler
