#include "compiler/select/partition.hpp"

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <set>

namespace opgraft::compiler {
namespace {

using Lists = std::vector<std::vector<int>>;

bool is_acyclic(const Lists& producers, const Lists& groups) {
  std::vector<int> leader(producers.size());
  std::iota(leader.begin(), leader.end(), 0);
  for (const auto& group : groups) {
    for (const int node : group) leader[node] = group.front();
  }
  // The longest path settles within as many rounds as there are nodes, unless there is a cycle.
  std::vector<std::size_t> depth(producers.size());
  for (std::size_t round = 0; round <= producers.size(); ++round) {
    const auto before = depth;
    for (std::size_t node = 0; node < producers.size(); ++node) {
      for (const int from : producers[node]) {
        if (leader[from] != leader[node]) depth[leader[node]] = std::max(depth[leader[node]], depth[leader[from]] + 1);
      }
    }
    if (depth == before) return true;
  }
  return false;
}

TEST(Partition, DoesNotFuseAroundANodeThatStays) {
  const Lists residual{{}, {0}, {0, 1}, {2}};
  EXPECT_EQ(convex_groups(residual, {0, 2, 3}), (Lists{{0}, {2, 3}}));
  EXPECT_FALSE(is_acyclic(residual, {{0, 2, 3}}));
}

TEST(Partition, FusesNodesThatTouchAtDifferentDepths) {
  EXPECT_EQ(convex_groups({{}, {}, {1}, {0, 2}}, {0, 3}), (Lists{{0, 3}}));
}

TEST(Partition, RandomGraphsStayAcyclicAndKeepEveryNode) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    Lists producers(24);
    std::vector<int> chosen;
    for (unsigned node = 1; node < producers.size(); ++node) {
      for (auto edges = random() % 4; edges > 0; --edges) producers[node].push_back(static_cast<int>(random() % node));
      if (random() % 4 != 0) chosen.push_back(static_cast<int>(node));
    }
    const Lists groups = convex_groups(producers, chosen);
    std::multiset<int> placed;
    for (const auto& group : groups) placed.insert(group.begin(), group.end());
    ASSERT_EQ(placed, std::multiset<int>(chosen.begin(), chosen.end())) << "seed " << seed;
    ASSERT_TRUE(is_acyclic(producers, groups)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace opgraft::compiler
