#include "compiler/select/partition.hpp"

#include <map>
#include <numeric>
#include <set>

namespace opgraft::compiler {
namespace {

/// The graph of groups, over the nodes added so far. Later nodes cannot lead back to these.
class Groups {
 public:
  explicit Groups(std::vector<std::size_t> sizes)
      : leader_(sizes.size()), sizes_(std::move(sizes)), readers_(sizes_.size()) {
    std::iota(leader_.begin(), leader_.end(), 0);
  }

  int leader(int node) {
    while (leader_[node] != node) node = leader_[node] = leader_[leader_[node]];
    return node;
  }

  void add_edge(int from, int to) { readers_[leader(from)].insert(to); }

  std::size_t size_together(int a, int b) { return sizes_[leader(a)] + sizes_[leader(b)]; }

  void merge_if_convex(int a, int b) {
    a = leader(a);
    b = leader(b);
    if (a == b || has_detour(a, b) || has_detour(b, a)) return;
    leader_[b] = a;
    sizes_[a] += sizes_[b];
    readers_[a].merge(readers_[b]);
    std::erase_if(readers_[a], [&](int reader) { return leader(reader) == a; });
  }

 private:
  /// Whether a path leads from one group to the other through a third. The latest readers are followed first, so that
  /// a mask which every layer reads does not cost a walk through all the layers each time.
  bool has_detour(int from, int to) {
    std::set<int> seen{from};
    std::vector path{std::pair(readers_[from].rbegin(), readers_[from].rend())};
    while (!path.empty()) {
      auto& [reader, end] = path.back();
      if (reader == end) {
        path.pop_back();
        continue;
      }
      const int next = leader(*reader++);
      if (next == to && path.size() > 1) return true;
      if (next != to && seen.insert(next).second) path.emplace_back(readers_[next].rbegin(), readers_[next].rend());
    }
    return false;
  }

  std::vector<int> leader_;
  std::vector<std::size_t> sizes_;
  std::vector<std::set<int>> readers_;
};

}  // namespace

std::vector<std::vector<int>> convex_groups(const std::vector<std::vector<int>>& producers,
                                            const std::vector<int>& chosen,
                                            const std::function<bool(int, int, std::size_t)>& may_join,
                                            std::vector<std::size_t> sizes) {
  const std::set<int> wanted(chosen.begin(), chosen.end());
  sizes.resize(producers.size(), 1);
  Groups groups(std::move(sizes));
  for (int node = 0; node < std::ssize(producers); ++node) {
    const std::set<int, std::greater<>> nearest_first(producers[node].begin(), producers[node].end());
    for (const int from : nearest_first) groups.add_edge(from, node);
    for (const int from : nearest_first) {
      if (wanted.contains(node) && wanted.contains(from) &&
          (!may_join || may_join(from, node, groups.size_together(from, node))))
        groups.merge_if_convex(from, node);
    }
  }
  std::vector<std::vector<int>> result;
  std::map<int, std::size_t> places;
  for (const int node : wanted) {
    const auto [place, is_new] = places.emplace(groups.leader(node), result.size());
    if (is_new) result.emplace_back();
    result[place->second].push_back(node);
  }
  return result;
}

}  // namespace opgraft::compiler
