#include "compiler/fusion/fuse.hpp"

#include <algorithm>
#include <iterator>
#include <stdexcept>
#include <variant>

#include "compiler/fusion/concats.hpp"
#include "compiler/fusion/epilogues.hpp"
#include "compiler/fusion/inliner.hpp"
#include "compiler/fusion/permutation.hpp"
#include "compiler/fusion/relayout.hpp"
#include "compiler/ir/overwrite.hpp"

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

constexpr std::size_t kMaxStores = 8;
/// Each has its own shared memory and barrier.
constexpr std::size_t kMaxReductions = 12;
/// How many kernels back a tensor looks for one to share.
constexpr std::size_t kSiblingReach = 8;

/// A tensor that has to go through memory.
struct Cut {
  int tensor;
};

/// The axes of `shape` that are in `vars`, or those that are not, with 1 for the others.
Shape axes_in(Shape shape, VarSet vars, bool inside) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (((vars & bit(axis)) != 0) != inside) shape[axis] = 1;
  }
  return shape;
}

/// The place along its row of each element of `shape`.
Index column_in(const Shape& shape, VarSet row_vars) {
  const Shape columns = axes_in(shape, row_vars, false);
  return linearize(axis_vars(columns), columns);
}

bool runs_backwards(const Inliner::Reduction& reduction, const Shape& shape) {
  const Value scan = reduction.value;
  return scan->kind == Kind::Scan && scan->indices[1] == scan->indices[0] - 1 - column_in(shape, reduction.vars);
}

/// Whether each of the reduction's results serves one whole row of `shape`, and is computed once.
bool fits(const Inliner::Reduction& reduction, const Shape& shape) {
  const Value value = reduction.value;
  const Index others = count(axes_in(shape, reduction.vars, false));
  if (count(axes_in(shape, reduction.vars, true)) != reduction.rows) return false;
  if (value->kind == Kind::Reduce) return others == 1 || (others == value->indices[0] && !limit_of(value));
  return others == value->indices[0] &&
         (value->indices[1] == column_in(shape, reduction.vars) || runs_backwards(reduction, shape));
}

std::optional<Cut> misfit(std::vector<Inliner::Reduction> reductions, const Shape& shape) {
  std::ranges::sort(reductions, std::greater<>(), [](const Inliner::Reduction& entry) { return entry.tensor->id; });
  std::optional<Index> scan_position;
  for (std::size_t at = 0; at < reductions.size(); ++at) {
    const Value value = reductions[at].value;
    const Value first = reductions[0].value;
    bool matches = reductions[at].vars == reductions[0].vars && value->indices[0] == first->indices[0] &&
                   limit_of(value) == limit_of(first);
    if (value->kind == Kind::Scan) {
      matches = matches && scan_position.value_or(value->indices[1]) == value->indices[1];
      scan_position = value->indices[1];
    }
    if (!matches || !fits(reductions[at], shape) || at >= kMaxReductions) return Cut{reductions[at].tensor->id};
  }
  return std::nullopt;
}

/// The kernel for stores over the axes of `shape`, in a form that depends only on its rows and columns.
std::variant<Kernel, Cut> kernel_over(const Shape& shape, std::vector<Store> stores, const Inliner& inliner) {
  if (const auto cut = inliner.cut()) return Cut{*cut};
  const auto& reductions = inliner.reductions();
  if (const auto cut = misfit(reductions, shape)) return *cut;

  const VarSet row_vars = reductions.empty() ? 0 : reductions[0].vars;
  const Shape rows = axes_in(shape, row_vars, true);
  const Shape columns = axes_in(shape, row_vars, false);
  Kernel kernel{count(rows), count(columns), !reductions.empty(), std::move(stores)};
  if (kernel.reduces) {
    for (Store& store : kernel.stores) store.once_per_row = kernel.columns == 1;
    kernel.columns = reductions[0].value->indices[0];
  }
  Index column = Index::var(kColumn, kernel.columns);
  if (std::ranges::any_of(reductions, [&](const auto& entry) { return runs_backwards(entry, shape); }))
    column = kernel.columns - 1 - column;
  Coords coords = delinearize(Index::var(kRow, kernel.rows), rows);
  const Coords along = delinearize(column, columns);
  for (std::size_t axis = 0; axis < coords.size(); ++axis) coords[axis] = coords[axis] + along[axis];
  return kernel.with(bind_axes(coords));
}

/// Where a reduction serves a group of neighbours along an axis, as a group norm's does: `shape` with that axis cut
/// into groups, so that rows are whole axes, and the coordinates in `shape` of its elements.
std::optional<std::pair<Shape, Coords>> in_groups(const Shape& shape, const Inliner& inliner) {
  if (inliner.cut() || inliner.reductions().empty() || std::ssize(shape) == kMaxRank) return std::nullopt;
  const Coords whole = axis_vars(shape);
  std::ptrdiff_t axis = 0;
  std::int64_t width = 0;
  const auto look_at = [&](const Atom& atom) {
    const auto found = std::ranges::find(whole, atom.a);
    if (atom.kind != Atom::Kind::Div || atom.is_size || found == whole.end()) return;
    axis = found - whole.begin();
    width = atom.b.constant().value_or(0);
  };
  for (const Value value : reachable({inliner.reductions().front().value})) {
    for (const Index index : value->indices) for_each_atom(index, look_at);
  }
  if (width == 0 || mod(shape[axis], width) != 0) return std::nullopt;
  // With channels last, a group has to be whole vectors for its stores to be.
  if (axis + 1 == std::ssize(shape) && width != 4 && width % 8 != 0) return std::nullopt;
  Shape cut = shape;
  cut[axis] = floor_div(shape[axis], width);
  cut.insert(cut.begin() + axis + 1, width);
  Coords coords = axis_vars(cut);
  coords[axis] = coords[axis] * width + coords[axis + 1];
  coords.erase(coords.begin() + axis + 1);
  return std::pair(cut, coords);
}

std::optional<Kernel> as_kernel(const std::variant<Kernel, Cut>& result) {
  const Kernel* kernel = std::get_if<Kernel>(&result);
  return kernel != nullptr ? std::optional(*kernel) : std::nullopt;
}

/// Or has one that is a fixed step away, as the pieces of a Split do.
bool shares_a_load(const Kernel& a, const Kernel& b) {
  const std::vector<Value> loads = b.loads();
  return std::ranges::any_of(a.loads(), [&](Value load) {
    return load->vars != 0 && std::ranges::any_of(loads, [&](Value other) {
             return other->number == load->number && (other->indices[0] - load->indices[0]).is_size();
           });
  });
}

/// `kernel` over the rows and columns of `host`, if it has the same elements to do, or one for each row.
std::optional<Kernel> aligned_with(const Kernel& host, const Kernel& kernel) {
  if (kernel.reduces == host.reduces) {
    return kernel.rows == host.rows && kernel.columns == host.columns ? std::optional(kernel) : std::nullopt;
  }
  const Index row = Index::var(kRow, host.rows);
  if (kernel.columns == host.rows * host.columns) {
    return kernel.with({{kColumn, row * host.columns + Index::var(kColumn, host.columns)}});
  }
  if (kernel.columns != host.rows) return std::nullopt;
  Kernel per_row = kernel.with({{kColumn, row}});
  for (Store& store : per_row.stores) store.once_per_row = true;
  return per_row;
}

std::optional<Kernel> merged(const Kernel& a, const Kernel& b) {
  if (a.limit() || b.limit()) return std::nullopt;
  const bool b_leads = b.reduces && !a.reduces;
  Kernel host = b_leads ? b : a;
  const std::optional<Kernel> guest = aligned_with(host, b_leads ? a : b);
  if (!guest || host.stores.size() + guest->stores.size() > kMaxStores || !shares_a_load(host, *guest))
    return std::nullopt;
  host.stores.insert(host.stores.end(), guest->stores.begin(), guest->stores.end());
  return host.reductions().size() <= kMaxReductions ? std::optional(host) : std::nullopt;
}

class Fuser {
 public:
  Fuser(const Lowered& lowered, const Anchors& anchors, const Fusing& fusing)
      : lowered_(lowered), fusing_(fusing), stored_(anchors.kept), epilogues_(lowered, anchors, stored_) {
    for (const Tensor output : lowered.outputs) stored_.insert(output->id);
  }

  std::vector<AnyKernel> run() {
    epilogues_.choose(fusing_.is_for_library);
    find_cuts();
    for (const int id : stored_) {
      if (count(tensor(id)->shape) == 0) continue;
      if (epilogues_.stores(id)) {
        if (epilogues_.ends_in(id)) add_anchored(id);
      } else if (tensor(id)->formula && is_overwrite(tensor(id)->formula)) {
        add_overwrite(id);
      } else if (tensor(id)->formula) {
        if (is_scatter(id) || !join_sibling(id)) groups_.push_back({std::get<Kernel>(kernel_for(id, {id})), {id}});
        if (is_scatter(id)) groups_.push_back({std::get<Kernel>(updates_for(id)), {id}});
      }
    }
    drop_unread_stores();
    defer_weights();
    std::vector<AnyKernel> kernels;
    for (const Group& group : groups_) {
      if (group.anchored) {
        kernels.emplace_back(*group.anchored);
      } else {
        std::ranges::move(versions_of(group), std::back_inserter(kernels));
      }
    }
    return kernels;
  }

 private:
  struct Group {
    Kernel kernel;  ///< has no stores where the group is anchored
    std::set<int> tensors;
    std::optional<AnchoredKernel> anchored{};
    bool overwrites = false;  ///< its kernel is one of an overwrite's two, which take no siblings
  };

  [[nodiscard]] Tensor tensor(int id) const { return lowered_.formulas->tensors.at(id); }

  [[nodiscard]] bool is_scatter(int id) const { return tensor(id)->formula->kind == Kind::Scatter; }

  /// The kernel that stores one tensor. For a scatter, that is what it starts as.
  [[nodiscard]] std::variant<Kernel, Cut> kernel_for(int id, const std::set<int>& own,
                                                     const Inliner::Redirect& redirect = nullptr) const {
    const auto over = [&](const Shape& shape, const Coords& coords, Inliner& inliner) {
      const Value value =
          is_scatter(id) ? inliner.at(coords)(tensor(id)->formula->operands[0]) : inliner.expand(tensor(id), coords);
      return kernel_over(shape, {store_of(id, coords, value)}, inliner);
    };
    const Shape& shape = tensor(id)->shape;
    Inliner inliner(lowered_, stored_, own, redirect);
    std::variant<Kernel, Cut> whole = over(shape, axis_vars(shape), inliner);
    const auto groups = std::holds_alternative<Cut>(whole) ? in_groups(shape, inliner) : std::nullopt;
    if (!groups) return whole;
    Inliner again(lowered_, stored_, own, redirect);
    const std::variant<Kernel, Cut> grouped = over(groups->first, groups->second, again);
    return std::holds_alternative<Kernel>(grouped) ? grouped : whole;
  }

  [[nodiscard]] Store store_of(int id, const Coords& coords, Value value) const {
    return {id, linearize(coords, tensor(id)->shape), cast(value, memory_type(lowered_, tensor(id))), false};
  }

  /// The kernel of tensor `id` that also stores the others of `own`, if it passes through each of their elements once.
  [[nodiscard]] std::optional<Kernel> storing_on_the_way(int id, const std::set<int>& own) const {
    if (own.size() > kMaxStores) return std::nullopt;
    Inliner inliner(lowered_, stored_, own);
    std::vector<Store> stores;
    for (const int other : own) {
      const auto coords = other == id ? axis_vars(tensor(id)->shape)
                                      : permuted_place(lowered_.formulas->tensors, tensor(id), tensor(other), stored_);
      if (!coords) return std::nullopt;
      stores.push_back(store_of(other, *coords, inliner.expand(tensor(other), *coords)));
    }
    return as_kernel(kernel_over(tensor(id)->shape, std::move(stores), inliner));
  }

  /// The kernel that combines a scatter's updates into it.
  [[nodiscard]] std::variant<Kernel, Cut> updates_for(int id) const {
    const Value scatter = tensor(id)->formula;
    const Shape shape(scatter->indices.begin() + 1, scatter->indices.end());
    const std::set<int> own;
    Inliner inliner(lowered_, stored_, own);
    Rewriter expand = inliner.at(axis_vars(shape));
    const Store store{id, expand(scatter->indices[0]),
                      cast(expand(scatter->operands[1]), memory_type(lowered_, tensor(id))), false, scatter->function};
    return kernel_over(shape, {store}, inliner);
  }

  /// A cut changes what the kernels after it hold, so they are checked again until none asks for more.
  void find_cuts() {
    for (std::size_t before = 0; before != stored_.size();) {
      before = stored_.size();
      for (auto at = stored_.end(); at != stored_.begin();) {
        const int id = *--at;
        while (count(tensor(id)->shape) != 0 && tensor(id)->formula && !epilogues_.stores(id)) {
          auto result = kernel_for(id, {id});
          if (is_scatter(id) && std::holds_alternative<Kernel>(result)) result = updates_for(id);
          const Cut* cut = std::get_if<Cut>(&result);
          if (cut == nullptr) break;
          if (!stored_.insert(cut->tensor).second) throw std::logic_error("a tensor fits no kernel");
        }
      }
    }
  }

  /// The new rows of a layer's keys and of its values share a launch.
  void add_overwrite(int id) {
    Kernel copy = std::get<Kernel>(kernel_for(id, {id}));
    copy.original = original_of(tensor(id)->formula);
    const Kernel updates = std::get<Kernel>(updates_for(id));
    const auto may_join = [&](const Group& last) {
      return last.overwrites && !last.kernel.reduces && !updates.reduces && last.kernel.columns == updates.columns &&
             last.kernel.stores.size() < kMaxStores && !waits_for_later(copy, 2) && !waits_for_later(updates, 2);
    };
    if (groups_.empty() || !may_join(groups_.back())) {
      groups_.insert(groups_.end(), {{copy, {id}, {}, true}, {updates, {id}, {}, true}});
      return;
    }
    groups_.insert(groups_.end() - 1, {copy, {id}, {}, true});
    groups_.back().kernel.stores.push_back(updates.stores.front());
    groups_.back().tensors.insert(id);
  }

  bool join_sibling(int id) {
    for (std::size_t back = 1; back <= std::min(kSiblingReach, groups_.size()); ++back) {
      Group& group = groups_[groups_.size() - back];
      if (group.anchored || group.overwrites) continue;
      std::set<int> own = group.tensors;
      own.insert(id);
      const std::optional<Kernel> kernel = as_kernel(kernel_for(id, own));
      if (!kernel || waits_for_later(*kernel, back)) continue;
      std::optional<Kernel> both = storing_on_the_way(id, own);
      if (!both) both = merged(group.kernel, *kernel);
      if (both) {
        group = {*std::move(both), own};
        return true;
      }
    }
    return false;
  }

  /// Products that share their left operand share a launch, if nothing that they need is computed in between.
  void add_anchored(int id) {
    const AnchoredKernel kernel = epilogues_.kernel_for(id);
    const std::set<int> inputs = kernel.inputs();
    std::set<int> outputs;
    for (const Store& store : kernel.parts.front().epilogue.stores) outputs.insert(store.tensor);
    for (std::size_t back = 1; back <= std::min(kSiblingReach, groups_.size()); ++back) {
      Group& group = groups_[groups_.size() - back];
      if (std::ranges::any_of(group.tensors, [&](int stored) { return inputs.contains(stored); })) break;
      if (!group.anchored || fusing_.is_for_library(kernel.anchor())) continue;
      std::optional<AnchoredKernel> both = in_one_launch(*group.anchored, kernel);
      if (!both) continue;
      group.anchored = std::move(both);
      group.tensors.merge(outputs);
      return;
    }
    groups_.push_back({{}, outputs, kernel});
  }

  /// Whether `kernel` loads what one of the last `back - 1` groups stores.
  [[nodiscard]] bool waits_for_later(const Kernel& kernel, std::size_t back) const {
    return std::ranges::any_of(kernel.loads(), [&](Value load) {
      return std::any_of(groups_.end() - static_cast<std::ptrdiff_t>(back - 1), groups_.end(),
                         [&](const Group& group) { return group.tensors.contains(static_cast<int>(load->number)); });
    });
  }

  void drop_unread_stores() {
    std::set<std::int64_t> needed;
    for (const Tensor output : lowered_.outputs) needed.insert(output->id);
    for (auto group = groups_.rbegin(); group != groups_.rend(); ++group) {
      const auto is_unread = [&](const Store& store) { return !needed.contains(store.tensor); };
      std::erase_if(group->kernel.stores, is_unread);
      for (const Value load : group->kernel.loads()) needed.insert(load->number);
      if (!group->anchored) continue;
      AnchoredKernel& anchored = group->anchored.value();
      for (AnchoredKernel::Part& part : anchored.parts) std::erase_if(part.epilogue.stores, is_unread);
      std::erase_if(anchored.parts, [](const auto& part) { return part.epilogue.stores.empty(); });
      for (const int input : anchored.inputs()) needed.insert(input);
      if (anchored.parts.empty()) group->anchored.reset();
    }
    std::erase_if(groups_, [](const Group& group) { return group.kernel.stores.empty() && !group.anchored; });
  }

  /// What an anchor needs of the weights alone is computed just ahead of it, so scratch never holds all layers' at
  /// once.
  void defer_weights() {
    for (auto group = groups_.end(); group != groups_.begin();) {
      --group;
      const auto is_weight = [&](Value load) { return lowered_.weights.contains(static_cast<int>(load->number)); };
      const std::vector<Value> loads = group->kernel.loads();
      if (loads.empty() || !std::ranges::all_of(loads, is_weight)) continue;
      const auto reader = std::find_if(group + 1, groups_.end(), [&](const Group& each) { return uses(each, *group); });
      if (reader != groups_.end() && reader->anchored) std::rotate(group, group + 1, reader);
    }
  }

  /// Whether `later` reads or updates what `earlier` stores.
  static bool uses(const Group& later, const Group& earlier) {
    std::set<int> touched = later.anchored ? later.anchored->inputs() : later.tensors;
    for (const Value load : later.kernel.loads()) touched.insert(static_cast<int>(load->number));
    return std::ranges::any_of(earlier.tensors, [&](int id) { return touched.contains(id); });
  }

  [[nodiscard]] std::vector<Kernel> versions_of(const Group& group) const {
    const int id = *group.tensors.begin();
    if (!fusing_.may_copy || group.tensors.size() > 1 || is_scatter(id)) return {group.kernel};
    return with_relayout(lowered_, group.kernel,
                         [&](const Inliner::Redirect& redirect) { return as_kernel(kernel_for(id, {id}, redirect)); });
  }

  const Lowered& lowered_;
  const Fusing& fusing_;
  std::set<int> stored_;
  Epilogues epilogues_;
  std::vector<Group> groups_;
};

/// A library writes its result densely, and reads its bias from the start of a buffer.
std::set<int> pinned_by_library(const std::vector<AnyKernel>& kernels, const Fusing& fusing) {
  std::set<int> pinned;
  for (const AnyKernel& any : kernels) {
    const auto* kernel = std::get_if<AnchoredKernel>(&any);
    if (kernel == nullptr || !fusing.is_for_library(kernel->anchor())) continue;
    const Kernel& epilogue = kernel->parts.front().epilogue;
    const std::optional<int> bias = library_bias(*kernel);
    if (!bias && (epilogue.stores.size() != 1 || !epilogue.loads().empty()))
      throw std::logic_error("a library's product has an epilogue");
    pinned.insert(epilogue.stores.front().tensor);
    if (bias) pinned.insert(*bias);
  }
  return pinned;
}

}  // namespace

std::vector<AnyKernel> fuse(const Lowered& lowered, const Anchors& anchors, const Fusing& fusing) {
  std::vector<AnyKernel> kernels = Fuser(lowered, anchors, fusing).run();
  const std::set<int> pinned = pinned_by_library(kernels, fusing);
  if (anchors.convolves) write_into_concats(lowered, pinned, kernels);
  return kernels;
}

}  // namespace opgraft::compiler
