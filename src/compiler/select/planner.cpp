#include "compiler/select/planner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "compiler/interface/errors.hpp"
#include "compiler/select/cost.hpp"
#include "compiler/select/room.hpp"
#include "opgraft/error.hpp"
#include "program/graft_names.hpp"

namespace opgraft::compiler {
namespace {

class Planner {
 public:
  Planner(const Model& model, const HostProfile& host, const Choice& choice, const MakeGraft& make_graft)
      : model_(model),
        host_(host),
        make_graft_(make_graft),
        room_(choice.room),
        is_automatic_(!choice.nodes && !host.keeps_what_it_runs),
        selection_(select_nodes(model, host, choice, grafting_.notes)),
        most_of_hosts_time_(leaves_products() && !choice.takes_fused_nodes ? kClearlyLess : kCloseEnough) {}

  Grafting run() && {
    std::vector<Group> groups = groups_that_fit();
    // Giving a group back, or an input that a built-in ignores, may change what the others have to put out.
    for (bool is_settled = false; !is_settled;) {
      grafting_.removed = cut_out(model_, groups);
      const std::vector<Group> before = groups;
      std::erase_if(groups, [&](const Group& group) { return !keep(group); });
      if (is_automatic_) make_room(groups);
      for (Group& group : groups) group.ignored = ignored_by(made_.at(group.members[0]).second);
      is_settled = groups == before;
    }
    if (crowded_out_ > 0) {
      grafting_.notes.push_back(
          fmt::format("A model has room for {} different grafts, so the host keeps {} node{} with the least to gain.",
                      program::kGraftNames, crowded_out_, crowded_out_ == 1 ? "" : "s"));
    }

    std::vector<std::vector<Graft::End>> ends = find_ends(model_, selection_, groups);
    for (std::size_t at = 0; at < groups.size(); ++at) {
      grafting_.grafts.push_back(std::move(made_.at(groups[at].members[0]).second));
      grafting_.grafts.back().ends = std::move(ends[at]);
    }
    grafting_.why_left = std::move(selection_.why_left);
    return std::move(grafting_);
  }

 private:
  [[nodiscard]] bool leaves_products() const {
    return std::ranges::any_of(selection_.products, [](const ProductRole& role) { return !role.why_left.empty(); });
  }

  /// A Program has room for only so many steps, and how many a layer takes is known only once it is compiled.
  std::vector<Group> groups_that_fit() {
    // Products cut a graft into short stretches, so it may be long: about 24 layers of a transformer.
    constexpr std::size_t kLargest = 3200;
    constexpr std::size_t kSmallest = kLargest / 8;
    std::size_t largest = is_automatic_ ? kLargest : std::numeric_limits<std::size_t>::max();
    for (;; largest = std::min(largest / 2, kLargest)) {
      Selection selection = selection_;
      std::vector<Group> groups = group_nodes(model_, selection, is_automatic_, largest);
      cut_out(model_, groups);
      if (largest > kSmallest && !std::ranges::all_of(groups, [&](const Group& group) { return fits(group); }))
        continue;
      selection_ = std::move(selection);
      return groups;
    }
  }

  bool fits(const Group& group) {
    const auto is_anchor = [&](int at) { return selection_.products[at].is_anchor; };
    if (group.builtin != nullptr || std::ranges::count_if(group.members, is_anchor) < 2) return true;
    try {
      compile(group);
    } catch (const NodeError&) {
      return true;  // no smaller graft would help, and `why_not` reports it
    } catch (const Error&) {
      return false;
    }
    return true;
  }

  [[nodiscard]] std::vector<std::string> ignored_by(const Graft& graft) const {
    std::vector<std::string> names = model_.connections.inputs_of(graft.body);
    std::erase_if(names, [&](const std::string& name) { return std::ranges::count(graft.inputs, name) > 0; });
    return names;
  }

  void make_room(std::vector<Group>& groups) {
    std::vector<const Graft*> grafts;
    grafts.reserve(groups.size());
    for (const Group& group : groups) grafts.push_back(&made_.at(group.members[0]).second);
    const std::vector<bool> is_surplus = find_surplus(model_, grafts, room_);
    for (std::size_t at = 0; at < groups.size(); ++at) {
      if (!is_surplus[at] || (groups[at].builtin != nullptr && groups[at].builtin->is_required)) continue;
      for (const int member : groups[at].members)
        selection_.why_left[member] = "the model has no room for another kind of graft";
      crowded_out_ += std::exchange(groups[at].members, {}).size();
    }
    std::erase_if(groups, [](const Group& group) { return group.members.empty(); });
  }

  bool keep(const Group& group) {
    const std::string reason = why_not(group);
    if (reason.empty()) return true;
    for (const int member : group.members) selection_.why_left[member] = reason;
    return false;
  }

  std::string why_not(const Group& group) {
    const Builtin* builtin = group.builtin;
    const bool is_required = builtin != nullptr && (builtin->is_required || !model_.options.plan.empty());
    try {
      return compile(group) ? "" : "the host is expected to run it faster";
    } catch (const Error& error) {
      if (!is_automatic_ || is_required) throw;
      return grafting_.notes.emplace_back(error.what());
    }
  }

  /// Puts the group's graft in `made_`, unless it does not pay.
  bool compile(const Group& group) {
    const auto made = made_.find(group.members[0]);
    if (made != made_.end() && made->second.first.body == group.body && made->second.first.outputs == group.outputs)
      return true;
    Graft graft = make_graft_(group);
    if (is_automatic_ && group.builtin == nullptr) {
      const Cost cost = estimate(model_, host_.costs, graft.members, graft.program);
      // The estimate counts neither a product's arithmetic, which selection has weighed, nor a trip to the CPU.
      const bool pays_anyway = std::ranges::any_of(
          group.members, [&](int at) { return selection_.products[at].is_anchor || selection_.is_on_cpu[at]; });
      if (!pays_anyway && cost.graft > most_of_hosts_time_ * cost.host) return false;
      graft.saving = cost.host - cost.graft;
    }
    made_.insert_or_assign(group.members[0], std::pair(group, std::move(graft)));
    return true;
  }

  /// A graft that only matches the host still counts, since the estimate is rough.
  static constexpr double kCloseEnough = 1.05;
  /// But not among the host's products, where a model has one after another, and each takes the host longer to queue.
  static constexpr double kClearlyLess = 0.99;

  const Model& model_;
  const HostProfile& host_;
  const MakeGraft& make_graft_;
  std::size_t room_;
  bool is_automatic_;  ///< the grafts are there for speed alone, so that any of them may be given up
  std::size_t crowded_out_ = 0;
  Grafting grafting_;
  Selection selection_;
  double most_of_hosts_time_;                    ///< that a graft may be expected to take
  std::map<int, std::pair<Group, Graft>> made_;  ///< by first member
};

}  // namespace

Grafting choose_grafts(const Model& model, const HostProfile& host, const Choice& choice, const MakeGraft& make_graft) {
  return Planner(model, host, choice, make_graft).run();
}

}  // namespace opgraft::compiler
