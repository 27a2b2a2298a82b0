#include "compiler/fusion/epilogues.hpp"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <stdexcept>

#include "compiler/fusion/half_functions.hpp"
#include "compiler/fusion/halves.hpp"
#include "compiler/fusion/permutation.hpp"
#include "compiler/recognise/recognise.hpp"

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

/// In tensors. A longer epilogue would outlast the main loop that it hides behind.
constexpr std::size_t kLongestEpilogue = 48;
/// Each takes registers beside the sums.
constexpr std::size_t kMostLoads = 8;
constexpr std::size_t kMostStores = 4;
constexpr std::size_t kLongestRotation = 16;
constexpr std::size_t kMostParts = 3;
constexpr std::int64_t kLanes = 8;

/// Whether two products differ only in their right operands' data, and perhaps their number of columns.
bool share_left_operand(const Anchor& a, const Anchor& b) {
  const auto* one = std::get_if<Product>(&a.work);
  const auto* other = std::get_if<Product>(&b.work);
  if (one == nullptr || other == nullptr || one->left != other->left || one->depth != other->depth) return false;
  if (one->windows != other->windows) return false;
  const auto form = [](const Operand& right) {
    return std::pair(right.strides[kColumnAxis] == 1, right.strides[kBatchAxis] == 0);
  };
  return form(one->right) == form(other->right) &&
         range(a.result->shape, 0, kColumnAxis) == range(b.result->shape, 0, kColumnAxis);
}

bool has_whole_vectors(const Anchor& anchor) { return mod(anchor.result.size(kColumnAxis), kLanes) == 0; }

/// A conversion to a wider type costs its readers nothing, and would double what is stored.
bool is_wider(Tensor tensor, const Anchor& anchor) { return size_of(tensor->dtype) > size_of(anchor.result->dtype); }

bool is_elementwise(Value formula) {
  return formula && formula->kind != Kind::Reduce && formula->kind != Kind::Scan && formula->kind != Kind::Scatter;
}

/// Whether neighbouring columns stay neighbours in memory, in runs as long as a vector.
bool stores_vectors(const Store& store, Index columns) {
  const bool in_chunks = mod(columns, kLanes) == 0;
  const Index step = in_chunks ? Index::var(kLane, kLanes) : Index::var(kLane, columns);
  const Index start = in_chunks ? Index::var(kChunk, floor_div(columns, kLanes)) * kLanes : 0;
  return ((Rewriter({{kColumnAxis, start + step}})(store.offset) - step).vars() & bit(kLane)) == 0;
}

}  // namespace

void Epilogues::choose(const std::function<bool(const Anchor&)>& is_for_library) {
  if (!anchors_.all.empty()) find_readers();
  for (const Anchor& anchor : anchors_.all) {
    if (served_.contains(&anchor)) continue;
    std::vector<Epilogue> all = candidates(anchor);
    const bool takes_formulas = !is_for_library(anchor);
    if (!takes_formulas) {
      std::erase_if(all, [](const Epilogue& each) { return each.interleave > 0; });
      // What would have been the epilogue still ends a kernel. A stream of residuals would otherwise be summed up
      // again by every layer, from all the products before it.
      stored_.insert(all.back().places.rbegin()->first);
      all.erase(std::remove_if(all.begin() + 1, all.end(), [&](const Epilogue& each) { return !only_adds_bias(each); }),
                all.end());
    } else if (anchors_.convolves && stored_.insert(all.back().places.rbegin()->first).second) {
      // A residual that is activated before the next convolution is stored both ways.
      std::vector<Epilogue> longer = candidates(anchor);
      if (longer.back().places.size() > all.back().places.size()) {
        all = std::move(longer);
      } else {
        stored_.erase(all.back().places.rbegin()->first);
      }
    }
    const auto is_adopted = [&](const Epilogue& each) {
      return adopt(takes_formulas && each.interleave == 0 ? with_partner(each) : each);
    };
    if (std::ranges::none_of(all | std::views::reverse, is_adopted))
      throw std::logic_error("an anchor has no epilogue");
  }
}

bool Epilogues::only_adds_bias(const Epilogue& epilogue) const {
  const auto built = build(epilogue);
  const auto* kernel = std::get_if<AnchoredKernel>(&built);
  return kernel != nullptr && library_bias(*kernel).has_value();
}

AnchoredKernel Epilogues::kernel_for(int tensor) const { return std::get<AnchoredKernel>(build(chosen_.at(tensor))); }

void Epilogues::find_readers() {
  const Tensors& tensors = lowered_.formulas->tensors;
  std::map<int, const Anchor*> anchor_of;
  for (const Anchor& anchor : anchors_.all) anchor_of.emplace(anchor.result->id, &anchor);
  for (const Tensor output : lowered_.outputs) readers_[output->id];
  for (int id = tensors.size() - 1; id >= 0; --id) {
    if (!readers_.contains(id)) continue;
    const Value formula = tensors.at(id)->formula;
    if (!formula && !anchor_of.contains(id)) continue;
    for (const int read : formula ? tensors_in({formula}) : tensors_read_by(*anchor_of.at(id)))
      readers_[read].insert(id);
  }
}

void Epilogues::add_readers(int tensor, std::set<int>& to) const {
  if (const auto readers = readers_.find(tensor); readers != readers_.end())
    to.insert(readers->second.begin(), readers->second.end());
}

/// Whether all that other kernels read of these tensors is in memory, once the last one is.
bool Epilogues::may_end(const Places& places) const {
  std::set<int> readers;
  for (const int id : places | std::views::keys) {
    if (id != places.rbegin()->first && !stored_.contains(id)) add_readers(id, readers);
  }
  return std::ranges::all_of(readers, [&](int id) { return places.contains(id); });
}

std::vector<Epilogues::Epilogue> Epilogues::candidates(const Anchor& anchor) const {
  Places places{{anchor.result->id, axis_vars(anchor.result->shape)}};
  std::vector<Epilogue> found{{{&anchor}, places}};
  std::set<int> waiting;
  bool has_store = false;
  for (int id = anchor.result->id; places.size() < kLongestEpilogue;) {
    has_store = has_store || stored_.contains(id);
    add_readers(id, waiting);
    if (waiting.empty()) break;
    id = *waiting.begin();
    const Tensor reader = lowered_.formulas->tensors.at(id);
    const std::optional<Coords> place = claimed_.contains(id) ? std::nullopt : place_of(reader, places);
    if (!place && !has_store) std::ranges::move(rotations({{&anchor}, places}, waiting), std::back_inserter(found));
    // A second store is to save a kernel, not to take one from a later product's epilogue.
    const auto is_at_hand = [&](int read) { return read < anchor.result->id || places.contains(read); };
    if (!place || (has_store && !std::ranges::all_of(tensors_in({reader->formula}), is_at_hand))) break;
    waiting.erase(id);
    places.emplace(id, *place);
    if ((stored_.contains(id) || (!has_store && !is_wider(reader, anchor))) && may_end(places))
      found.push_back({{&anchor}, places});
  }
  return found;
}

std::vector<Epilogues::Epilogue> Epilogues::rotations(const Epilogue& start, std::set<int> waiting) const {
  const Tensors& tensors = lowered_.formulas->tensors;
  const Anchor& anchor = *start.streams.front();
  std::vector<Epilogue> found;
  std::set<int> between;
  while (!waiting.empty() && between.size() < kLongestRotation) {
    const Tensor reader = tensors.at(waiting.extract(waiting.begin()).value());
    if (!is_elementwise(reader->formula) || claimed_.contains(reader->id)) break;
    const auto alike = std::ranges::find(start.places.rbegin(), start.places.rend(), reader->shape,
                                         [&](const auto& entry) { return tensors.at(entry.first)->shape; });
    const bool is_stored = stored_.contains(reader->id);
    for (const int length : Halves::kLengths) {
      if (!waiting.empty() || alike == start.places.rend() || (is_wider(reader, anchor) && !is_stored)) break;
      if (!Halves::of(anchor, length)) continue;
      found.push_back({start.streams, start.places, length, between});
      found.back().places.emplace(reader->id, alike->second);
    }
    if (is_stored) break;
    between.insert(reader->id);
    add_readers(reader->id, waiting);
  }
  return found;
}

std::optional<Coords> Epilogues::place_of(Tensor reader, const Places& places) const {
  const Value formula = reader->formula;
  if (!is_elementwise(formula)) return std::nullopt;
  std::optional<Coords> found;
  for (const Value read : reachable({formula})) {
    const auto source = read->kind == Kind::Read ? places.find(static_cast<int>(read->number)) : places.end();
    if (source == places.end()) continue;
    const auto place = place_in_reader(reader, read, lowered_.formulas->tensors.at(source->first), source->second);
    if (!place || found.value_or(*place) != *place) return std::nullopt;
    found = place;
  }
  return found;
}

/// Adds a later product whose sums are needed at the same places, and nowhere else.
Epilogues::Epilogue Epilogues::with_partner(Epilogue epilogue) const {
  const Anchor& first = *epilogue.streams.front();
  const int last = epilogue.places.rbegin()->first;
  for (const Anchor* other = &first + 1; other != anchors_.all.data() + anchors_.all.size(); ++other) {
    if (other->result->id > last) break;
    if (served_.contains(other) || !share_left_operand(first, *other) || other->result->shape != first.result->shape)
      continue;
    for (const Epilogue& theirs : candidates(*other)) {
      const auto agrees = [&](const auto& entry) {
        const auto ours = epilogue.places.find(entry.first);
        return ours == epilogue.places.end() || ours->second == entry.second;
      };
      if (theirs.interleave > 0 || theirs.places.rbegin()->first != last || !std::ranges::all_of(theirs.places, agrees))
        continue;
      epilogue.streams.push_back(other);
      epilogue.places.insert(theirs.places.begin(), theirs.places.end());
      return epilogue;
    }
  }
  return epilogue;
}

std::variant<AnchoredKernel, Epilogues::Needs, Epilogues::Unfit> Epilogues::build(const Epilogue& epilogue) const {
  const Tensors& tensors = lowered_.formulas->tensors;
  const Shape& shape = epilogue.streams.front()->result->shape;
  const std::set<int> own;
  Inliner inliner(lowered_, stored_, own);
  AnchoredKernel::Part part{{}, {count(range(shape, 0, kColumnAxis)), shape[kColumnAxis], false, {}}};
  std::map<int, Value> values;
  for (const Anchor* stream : epilogue.streams) {
    ValueNode sum = *handed_in(static_cast<int>(part.streams.size()), axis_vars(shape)[kColumnAxis]).get();
    sum.dtype = compute_type(stream->result->dtype);
    values[stream->result->id] = intern(std::move(sum));
    Rewriter expand = inliner.at({});
    for (Value* formula : part.streams.emplace_back(*stream).formulas()) *formula = expand(*formula);
  }
  const auto resolve = [&](int id, const Coords& at, Index mask) {
    return values.contains(id) ? values.at(id) : inliner.expand(tensors.at(id), at, mask);
  };
  const int last = epilogue.places.rbegin()->first;
  for (const auto& [id, place] : epilogue.places) {
    const Tensor tensor = tensors.at(id);
    if (!values.contains(id) && (id != last || epilogue.interleave == 0))
      values.emplace(id, Rewriter(bind_axes(place), resolve)(tensor->formula));
    if (id == last || stored_.contains(id))
      part.epilogue.stores.push_back({id, linearize(place, tensor->shape), values[id], false});
  }
  if (epilogue.interleave > 0) {
    const Halves halves = Halves::of(*epilogue.streams.front(), epilogue.interleave).value();
    const std::array ends{rotated(epilogue, 0, values, inliner), rotated(epilogue, 1, values, inliner)};
    if (!ends[0] || !ends[1]) return Unfit{};
    part = halves.interleaved(part, [&](int half, const Store& store) {
      const Value value = store.tensor == last ? ends.at(half) : halves.in_half(half, store.value);
      return Store{store.tensor, halves.in_half(half, store.offset), value, false};
    });
  }
  int needed = inliner.cut().value_or(-1);
  for (const Inliner::Reduction& reduction : inliner.reductions()) needed = std::max(needed, reduction.tensor->id);
  if (needed >= 0) return Needs{needed};

  for (Store& store : part.epilogue.stores) {
    const Tensor result = tensors.at(store.tensor);
    // bfloat16 has float32's range, in whose tails these forms are not accurate.
    if (result->dtype == DType::Float16) store.value = with_half_functions(store.value);
    store.value = cast(store.value, memory_type(lowered_, result));
  }
  return AnchoredKernel{{part}};
}

Value Epilogues::rotated(const Epilogue& epilogue, int half, const std::map<int, Value>& values,
                         Inliner& inliner) const {
  const Halves halves = Halves::of(*epilogue.streams.front(), epilogue.interleave).value();
  const int last = epilogue.places.rbegin()->first;
  bool fits = true;
  Rewriter::ResolveRead resolve = [&](int id, const Coords& at, Index mask) {
    const Tensor tensor = lowered_.formulas->tensors.at(id);
    if (id == last || epilogue.between.contains(id)) return Rewriter(bind_axes(at), resolve, mask)(tensor->formula);
    if (!epilogue.places.contains(id)) return inliner.expand(tensor, at, mask);
    const int side = at == halves.in_half(0, epilogue.places.at(id)) ? 0 : 1;
    fits = fits && at == halves.in_half(side, epilogue.places.at(id));
    return halves.in_half(side, values.at(id));
  };
  const Value value = resolve(last, halves.in_half(half, epilogue.places.at(last)), 1);
  return fits ? value : Value();
}

bool Epilogues::adopt(const Epilogue& epilogue) {
  auto built = build(epilogue);
  for (; std::holds_alternative<Needs>(built); built = build(epilogue)) {
    if (!stored_.insert(std::get<Needs>(built).tensor).second) throw std::logic_error("a tensor fits no epilogue");
  }
  if (std::holds_alternative<Unfit>(built)) return false;
  const AnchoredKernel::Part& part = std::get<AnchoredKernel>(built).parts.front();
  const Kernel& kernel = part.epilogue;
  const auto is_in_vectors = [&](const Store& store) { return stores_vectors(store, kernel.columns); };
  if (kernel.loads().size() > kMostLoads || kernel.stores.size() > kMostStores ||
      !std::ranges::all_of(kernel.stores, is_in_vectors))
    return false;
  served_.insert(epilogue.streams.begin(), epilogue.streams.end());
  for (const auto& [id, place] : epilogue.places) claimed_.insert(id);
  claimed_.insert(epilogue.between.begin(), epilogue.between.end());
  for (const Store& store : kernel.stores) {
    stored_.insert(store.tensor);
    written_.insert(store.tensor);
  }
  chosen_.emplace(kernel.stores.back().tensor, epilogue);
  return true;
}

std::optional<int> library_bias(const AnchoredKernel& kernel) {
  const Kernel& epilogue = kernel.parts.front().epilogue;
  const Tensor result = kernel.anchor().result;
  const Index depth = std::get<Product>(kernel.anchor().work).depth;
  const std::vector<Value> loads = epilogue.loads();
  if (loads.size() != 1 || epilogue.stores.size() != 1 || size_of(result->dtype) > 4 || less(0, depth) != 1 ||
      !has_whole_vectors(kernel.anchor()))
    return std::nullopt;
  const Coords place = axis_vars(result->shape);
  const Value bias = loads.front();
  const Store& store = epilogue.stores.front();
  if (bias->dtype != result->dtype || bias->indices != std::vector{place[kColumnAxis], Index(1)} ||
      store.offset != linearize(place, result->shape))
    return std::nullopt;
  const Value sum = handed_in(0, place[kColumnAxis]);
  const Value term = cast(bias, sum->dtype);
  const bool adds = store.value == cast(sum + term, result->dtype) || store.value == cast(term + sum, result->dtype);
  return adds ? std::optional(static_cast<int>(bias->number)) : std::nullopt;
}

std::optional<AnchoredKernel> in_one_launch(AnchoredKernel kernel, const AnchoredKernel& next) {
  if (kernel.parts.size() == kMostParts || kernel.parts.front().streams.size() != next.parts.front().streams.size() ||
      !share_left_operand(kernel.anchor(), next.anchor()) || !has_whole_vectors(kernel.anchor()) ||
      !has_whole_vectors(next.anchor()))
    return std::nullopt;
  kernel.parts.push_back(next.parts.front());
  return interleave_alike(kernel.parts) ? std::optional(std::move(kernel)) : std::nullopt;
}

}  // namespace opgraft::compiler
