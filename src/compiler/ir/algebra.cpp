#include "compiler/ir/algebra.hpp"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <set>

#include "opgraft/error.hpp"

namespace opgraft::compiler {
namespace {

constexpr int kProofSteps = 48;

Index from_term(Term term) { return Index(std::vector<Term>{std::move(term)}); }

/// `term` less the factors of `divisor`, if it has them all. The coefficient stays.
std::optional<Term> without_factors(Term term, const Term& divisor) {
  for (const Atom* factor : divisor.factors) {
    const auto at = std::ranges::find(term.factors, factor);
    if (at == term.factors.end()) return std::nullopt;
    term.factors.erase(at);
  }
  return term;
}

struct Division {
  Index quotient;
  Index remainder;
};

/// Polynomial long division: a = quotient * b + remainder, with no promise about the remainder's range.
Division long_divide(Index a, Index b) {
  Division result{0, a};
  const Term& lead = b.terms().front();
  for (std::size_t steps = 0; steps < 4 * a.terms().size(); ++steps) {
    std::optional<Term> part;
    for (const Term& term : result.remainder.terms()) {
      if (term.coefficient % lead.coefficient == 0) part = without_factors(term, lead);
      if (part) break;
    }
    if (!part) break;
    part->coefficient /= lead.coefficient;
    const Index step = from_term(*part);
    result = {result.quotient + step, result.remainder - step * b};
  }
  if (const auto divisor = b.constant(); divisor && result.remainder != 0) {
    if (const Term& last = result.remainder.terms().back(); last.factors.empty()) {
      const std::int64_t whole = last.coefficient / *divisor - (last.coefficient % *divisor < 0 ? 1 : 0);
      result = {result.quotient + whole, result.remainder - b * whole};
    }
  }
  return result;
}

/// A size that `index` never exceeds, from the extents of its variables.
std::optional<Index> largest(Index index);

std::vector<Index> upper_bounds(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::Var:
    case Atom::Kind::Lookup:
      return {atom.a - 1};
    case Atom::Kind::Mod:
      // Inside a loop a divisor is the extent of a tensor that has elements, so it is not 0.
      if (atom.is_size && !atom.b.constant()) return {atom.b};
      return {atom.b - 1};
    case Atom::Kind::Div:
      if (const auto top = atom.is_size ? std::nullopt : largest(atom.a)) {
        const Division whole = long_divide(*top + 1, atom.b);
        return {whole.remainder == 0 ? whole.quotient - 1 : floor_div(*top, atom.b)};
      }
      return atom.b == 1 ? std::vector<Index>{} : std::vector{atom.a};
    case Atom::Kind::Min:
      return {atom.a, atom.b};
    case Atom::Kind::Positive:
    case Atom::Kind::Zero:
      return {1};
    default:
      return {};
  }
}

std::optional<Index> largest(Index index) {
  Index total = 0;
  for (const Term& term : index.terms()) {
    if (from_term(term).is_size()) {
      total = total + from_term(term);
      continue;
    }
    if (!std::ranges::all_of(term.factors, &Atom::non_negative)) return std::nullopt;
    if (term.coefficient < 0) continue;
    Index product = term.coefficient;
    for (const Atom* atom : term.factors) {
      const std::vector<Index> bounds = atom->is_size ? std::vector{Index(*atom)} : upper_bounds(*atom);
      if (bounds.empty() || !bounds.front().is_size()) return std::nullopt;
      product = product * bounds.front();
    }
    total = total + product;
  }
  return total;
}

/// Replaces atoms in negative terms by their upper bounds until no negative term is left.
bool prove_non_negative(Index index, int& steps) {
  if (--steps < 0) return false;
  bool any_negative = false;
  for (const Term& term : index.terms()) {
    if (!std::ranges::all_of(term.factors, &Atom::non_negative)) return false;
    any_negative = any_negative || term.coefficient < 0;
  }
  if (!any_negative) return true;
  // Variables first: their bounds bring in the sizes that cancel the rest.
  for (const bool sizes : {false, true}) {
    for (const Term& term : index.terms()) {
      if (term.coefficient > 0) continue;
      for (const Atom* atom : term.factors) {
        const std::vector<Index> bounds = atom->is_size == sizes ? upper_bounds(*atom) : std::vector<Index>{};
        if (bounds.empty()) continue;
        const Index others = from_term(without_factors(term, {1, {atom}}).value_or(term));
        return std::ranges::any_of(
            bounds, [&](Index bound) { return prove_non_negative(index - from_term(term) + others * bound, steps); });
      }
    }
  }
  return false;
}

bool is_below(Index index, Index limit) { return is_non_negative(index) && is_non_negative(limit - 1 - index); }

/// The largest monomial that divides both.
Term common_factor(Term a, const Term& b) {
  Term common{std::gcd(a.coefficient, b.coefficient), {}};
  for (const Atom* atom : b.factors) {
    if (auto rest = without_factors(a, {1, {atom}})) {
      a = *std::move(rest);
      common.factors.push_back(atom);
    }
  }
  return common;
}

Division divide(Index a, Index b) {
  if (b == 0 || b == 1 || a == 0) return {a, 0};
  if (const Division split = long_divide(a, b); split.quotient != 0 && is_non_negative(split.remainder)) {
    const Division rest = divide(split.remainder, b);
    return {split.quotient + rest.quotient, rest.remainder};
  }
  if (is_below(a, b)) return {0, a};
  if (b.terms().size() == 1) {
    // (g * x + y) / (g * c) = x / c when y is below g.
    for (const Term& term : a.terms()) {
      const Index factor = from_term(common_factor(term, b.terms().front()));
      if (factor == 1 || factor == b) continue;
      const Division split = long_divide(a, factor);
      if (split.remainder != 0 && !is_below(split.remainder, factor)) continue;
      const Division rest = divide(split.quotient, long_divide(b, factor).quotient);
      return {rest.quotient, rest.remainder * factor + split.remainder};
    }
  }
  const Index remainder = make_atom(Atom::Kind::Mod, a, b, true);
  if (const Atom* inner = a.atom(); inner != nullptr && inner->kind == Atom::Kind::Div && inner->b != 1) {
    if (!a.is_size() || (b.constant() && inner->b.constant())) return {floor_div(inner->a, inner->b * b), remainder};
  }
  return {make_atom(Atom::Kind::Div, a, b, is_non_negative(a)), remainder};
}

std::size_t divisions_in(Index index) {
  std::set<const Atom*> found;
  for (const Term& term : index.terms()) {
    for (const Atom* atom : term.factors) {
      if (atom->is_division() && !atom->is_size) found.insert(atom);
    }
  }
  return found.size();
}

/// Joins (a / b) * b + a % b back into a.
Index recombine(Index index) {
  const std::size_t divisions = divisions_in(index);
  if (divisions < 2) return index;
  for (const Term& term : index.terms()) {
    for (const Atom* atom : term.factors) {
      if (atom->kind != Atom::Kind::Mod || atom->is_size) continue;
      const Index change = atom->a - atom->b * floor_div(atom->a, atom->b) - Index(*atom);
      Index joined = index;
      for (const Term& other : index.terms()) {
        if (auto scale = without_factors(other, {1, {atom}})) joined = joined + from_term(*scale) * change;
      }
      if (divisions_in(joined) < divisions) return recombine(joined);
    }
  }
  return index;
}

bool is_truth(Index index) {
  return index.terms().size() == 1 && index.terms()[0].coefficient == 1 &&
         std::ranges::all_of(index.terms()[0].factors, &Atom::is_truth);
}

}  // namespace

bool is_non_negative(Index index) {
  int steps = kProofSteps;
  try {
    return prove_non_negative(index, steps);
  } catch (const Error&) {
    // Bounds can multiply up to more than an index holds, as those of several slices that end at 2^31 do.
    return false;
  }
}

Index floor_div(Index a, Index b) { return divide(a, b).quotient; }
Index mod(Index a, Index b) { return divide(a, b).remainder; }

// No other quotient has the divisor 1.
Index sealed(Index size) {
  return size.constant() || size.atom() != nullptr ? size : make_atom(Atom::Kind::Div, size, 1, is_non_negative(size));
}

Index min(Index a, Index b) {
  if (is_non_negative(b - a)) return a;
  if (is_non_negative(a - b)) return b;
  if (a.hash() > b.hash()) std::swap(a, b);
  return make_atom(Atom::Kind::Min, a, b, is_non_negative(a) && is_non_negative(b));
}

Index max(Index a, Index b) {
  if (is_non_negative(b - a)) return b;
  if (is_non_negative(a - b)) return a;
  if (a.hash() > b.hash()) std::swap(a, b);
  return make_atom(Atom::Kind::Max, a, b, is_non_negative(a) || is_non_negative(b));
}

Index less(Index a, Index b) {
  const Index gap = b - a;
  if (is_non_negative(gap - 1)) return 1;
  if (is_non_negative(-gap)) return 0;
  if (is_truth(gap)) return gap;
  // Dividing out a common factor drops the lane from tests such as 8 * chunk + lane < 64.
  std::int64_t factor = 0;
  for (const Term& term : gap.terms()) {
    if (!term.factors.empty() && from_term(term).vars() != bit(kLane)) factor = std::gcd(factor, term.coefficient);
  }
  if (factor > 1) {
    const Division split = long_divide(-gap, factor);
    if (is_below(split.remainder, factor)) return less(split.quotient, 0);
  }
  return make_atom(Atom::Kind::Positive, gap, 0, true);
}

Index equal(Index a, Index b) {
  const Index gap = a - b;
  if (gap == 0) return 1;
  if (is_non_negative(gap - 1) || is_non_negative(-gap - 1)) return 0;
  return make_atom(Atom::Kind::Zero, gap.terms().front().coefficient < 0 ? -gap : gap, 0, true);
}

Index negate(Index truth) {
  if (const Atom* atom = truth.atom()) {
    if (atom->kind == Atom::Kind::Positive) return less(atom->a, 1);
    if (atom->kind == Atom::Kind::Zero && is_truth(atom->a)) return atom->a;
  }
  return equal(truth, 0);
}

Index count(const Shape& shape) { return std::accumulate(shape.begin(), shape.end(), Index(1), std::multiplies<>()); }

Index linearize(const Coords& coords, const Shape& shape) {
  Index offset = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + coords[axis];
  return recombine(offset);
}

Coords delinearize(Index offset, const Shape& shape) {
  Coords coords(shape.size());
  const auto outermost =
      static_cast<std::size_t>(std::ranges::find_if(shape, [](Index size) { return size != 1; }) - shape.begin());
  if (outermost == shape.size()) return coords;
  for (std::size_t axis = shape.size() - 1; axis > outermost; --axis) {
    const Division split = divide(offset, shape[axis]);
    coords[axis] = split.remainder;
    offset = split.quotient;
  }
  coords[outermost] = offset;
  return coords;
}

Coords axis_vars(const Shape& shape) {
  Coords coords;
  for (const Index size : shape) coords.push_back(Index::var(static_cast<VarId>(coords.size()), size));
  return coords;
}

Index Substitution::operator()(Index index) {
  if (index.constant()) return index;
  // Only whole products and the whole sum are interned: this is where the compiler spends most of its time.
  std::vector<Term> terms;
  for (const Term& term : index.terms()) {
    Term unchanged{term.coefficient, {}};
    std::optional<Index> product;
    for (const Atom* atom : term.factors) {
      auto known = done_.find(atom);
      if (known == done_.end()) known = done_.emplace(atom, rebuild(*atom)).first;
      if (known->second.atom() == atom) {
        unchanged.factors.push_back(atom);
      } else {
        product = product ? *product * known->second : known->second;
      }
    }
    if (product) {
      std::ranges::copy((*product * from_term(std::move(unchanged))).terms(), std::back_inserter(terms));
    } else {
      terms.push_back(std::move(unchanged));
    }
  }
  return recombine(terms == index.terms() ? index : Index(std::move(terms)));
}

Index Substitution::rebuild(const Atom& atom) {
  if (atom.is_leaf()) {
    const std::optional<Index> replaced = replace_(atom);
    return replaced ? *replaced : Index(atom);
  }
  const Index a = (*this)(atom.a);
  const Index b = (*this)(atom.b);
  if (a == atom.a && b == atom.b) return Index(atom);
  switch (atom.kind) {
    case Atom::Kind::Div:
      return atom.b == 1 ? sealed(a) : floor_div(a, b);
    case Atom::Kind::Mod:
      return mod(a, b);
    case Atom::Kind::Min:
      return min(a, b);
    case Atom::Kind::Max:
      return max(a, b);
    case Atom::Kind::Positive:
      return less(0, a);
    default:
      return equal(a, 0);
  }
}

}  // namespace opgraft::compiler
