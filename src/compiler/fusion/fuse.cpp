#include "compiler/fusion/fuse.hpp"

#include <algorithm>
#include <stdexcept>
#include <variant>

#include "compiler/fusion/inliner.hpp"

namespace opgraft::compiler {
namespace {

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

/// Whether each of the reduction's results serves one whole row of `shape`, and is computed once.
bool fits(const Inliner::Reduction& reduction, const Shape& shape) {
  const Index others = count(axes_in(shape, reduction.vars, false));
  return count(axes_in(shape, reduction.vars, true)) == count(reduction.tensor->shape) &&
         (others == 1 || others == reduction.value->indices[0]);
}

std::optional<Cut> misfit(std::vector<Inliner::Reduction> reductions, const Shape& shape) {
  std::ranges::sort(reductions, std::greater<>(), [](const Inliner::Reduction& entry) { return entry.tensor->id; });
  for (std::size_t at = 0; at < reductions.size(); ++at) {
    const Value value = reductions[at].value;
    const bool matches = reductions[at].vars == reductions[0].vars && value->indices == reductions[0].value->indices;
    if (!matches || !fits(reductions[at], shape) || at >= kMaxReductions) return Cut{reductions[at].tensor->id};
  }
  return std::nullopt;
}

bool shares_a_load(const Kernel& a, const Kernel& b) {
  const std::vector<Value> loads = b.loads();
  return std::ranges::any_of(a.loads(),
                             [&](Value load) { return load->vars != 0 && std::ranges::count(loads, load) > 0; });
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
  const bool b_leads = b.reduces && !a.reduces;
  Kernel host = b_leads ? b : a;
  const std::optional<Kernel> guest = aligned_with(host, b_leads ? a : b);
  if (!guest || host.stores.size() + guest->stores.size() > kMaxStores || !shares_a_load(host, *guest))
    return std::nullopt;
  host.stores.insert(host.stores.end(), guest->stores.begin(), guest->stores.end());
  return host.reductions() <= std::int64_t{kMaxReductions} ? std::optional(host) : std::nullopt;
}

class Fuser {
 public:
  explicit Fuser(const Lowered& lowered) : lowered_(lowered) {
    for (const Tensor output : lowered.outputs) stored_.insert(output->id);
  }

  std::vector<Kernel> run() {
    find_cuts();
    for (const int id : stored_) {
      if (count(tensor(id)->shape) != 0 && !join_sibling(id))
        groups_.push_back({std::get<Kernel>(kernel_for(id, {id})), {id}});
    }
    return without_unread_stores();
  }

 private:
  struct Group {
    Kernel kernel;
    std::set<int> tensors;
  };

  [[nodiscard]] Tensor tensor(int id) const { return lowered_.formulas->tensors.at(id); }

  /// The kernel that stores one tensor, in a form that depends only on its rows and columns.
  [[nodiscard]] std::variant<Kernel, Cut> kernel_for(int id, const std::set<int>& own) const {
    const Shape& shape = tensor(id)->shape;
    Inliner inliner(lowered_, stored_, own);
    const Value value = cast(inliner.expand(tensor(id), axis_vars(shape)), memory_type(lowered_, tensor(id)));
    if (const auto cut = inliner.cut()) return Cut{*cut};
    const auto& reductions = inliner.reductions();
    if (const auto cut = misfit(reductions, shape)) return *cut;

    const VarSet row_vars = reductions.empty() ? 0 : reductions[0].vars;
    const Shape rows = axes_in(shape, row_vars, true);
    const Shape columns = axes_in(shape, row_vars, false);
    Kernel kernel{
        count(rows), count(columns), !reductions.empty(), {{id, linearize(axis_vars(shape), shape), value, false}}};
    if (kernel.reduces) {
      kernel.stores[0].once_per_row = kernel.columns == 1;
      kernel.columns = reductions[0].value->indices[0];
    }
    for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0 && !kernel.reduces; --axis) {
      if (shape[axis] != 1) kernel.inner_sizes.push_back(count(range(shape, axis, static_cast<int>(shape.size()))));
    }
    Coords coords = delinearize(Index::var(kRow, kernel.rows), rows);
    const Coords along = delinearize(Index::var(kColumn, kernel.columns), columns);
    for (std::size_t axis = 0; axis < coords.size(); ++axis) coords[axis] = coords[axis] + along[axis];
    return kernel.with(bind_axes(coords));
  }

  /// A cut changes what the kernels after it hold, so they are checked again until none asks for more.
  void find_cuts() {
    for (std::size_t before = 0; before != stored_.size();) {
      before = stored_.size();
      for (auto at = stored_.end(); at != stored_.begin();) {
        const int id = *--at;
        while (count(tensor(id)->shape) != 0) {
          const auto result = kernel_for(id, {id});
          const Cut* cut = std::get_if<Cut>(&result);
          if (cut == nullptr) break;
          if (!stored_.insert(cut->tensor).second) throw std::logic_error("a tensor fits no kernel");
        }
      }
    }
  }

  bool join_sibling(int id) {
    for (std::size_t back = 1; back <= std::min(kSiblingReach, groups_.size()); ++back) {
      Group& group = groups_[groups_.size() - back];
      std::set<int> own = group.tensors;
      own.insert(id);
      const auto result = kernel_for(id, own);
      const Kernel* kernel = std::get_if<Kernel>(&result);
      if (auto both =
              kernel != nullptr && !waits_for_later(*kernel, back) ? merged(group.kernel, *kernel) : std::nullopt) {
        group = {*std::move(both), own};
        return true;
      }
    }
    return false;
  }

  /// Whether `kernel` loads what one of the last `back - 1` groups stores.
  [[nodiscard]] bool waits_for_later(const Kernel& kernel, std::size_t back) const {
    return std::ranges::any_of(kernel.loads(), [&](Value load) {
      return std::any_of(groups_.end() - static_cast<std::ptrdiff_t>(back - 1), groups_.end(),
                         [&](const Group& group) { return group.tensors.contains(static_cast<int>(load->number)); });
    });
  }

  std::vector<Kernel> without_unread_stores() {
    std::set<std::int64_t> needed;
    for (const Tensor output : lowered_.outputs) needed.insert(output->id);
    std::vector<Kernel> kernels;
    for (auto group = groups_.rbegin(); group != groups_.rend(); ++group) {
      std::erase_if(group->kernel.stores, [&](const Store& store) { return !needed.contains(store.tensor); });
      for (const Value load : group->kernel.loads()) needed.insert(load->number);
      if (!group->kernel.stores.empty()) kernels.push_back(group->kernel);
    }
    std::ranges::reverse(kernels);
    return kernels;
  }

  const Lowered& lowered_;
  std::set<int> stored_;
  std::vector<Group> groups_;
};

}  // namespace

std::vector<Kernel> fuse(const Lowered& lowered) { return Fuser(lowered).run(); }

}  // namespace opgraft::compiler
