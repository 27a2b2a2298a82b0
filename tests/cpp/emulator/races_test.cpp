#include "emulator/races.hpp"

#include <gtest/gtest.h>

namespace opgraft::emulator {
namespace {

constexpr bool kRead = false;
constexpr bool kWrite = true;

RaceFinder started() {
  RaceFinder races;
  races.block_synchronised();
  return races;
}

TEST(Races, OnlyOverlappingBytesRace) {
  RaceFinder races = started();
  EXPECT_EQ(races.access(0, 254, 4, kWrite), std::nullopt);
  EXPECT_EQ(races.access(0, 254, 4, kRead), std::nullopt);
  EXPECT_EQ(races.access(1, 258, 2, kRead), std::nullopt);
  EXPECT_EQ(races.access(1, 257, 1, kRead), 0);
}

TEST(Races, AWarpBarrierOrdersOnlyItsOwnWarp) {
  RaceFinder races = started();
  races.access(3, 0, 4, kWrite);
  races.warp_synchronised(0);
  EXPECT_EQ(races.access(4, 0, 4, kRead), std::nullopt);
  EXPECT_EQ(races.access(32, 0, 4, kRead), 3);
  races.block_synchronised();
  EXPECT_EQ(races.access(32, 0, 4, kRead), std::nullopt);
}

TEST(Races, AThreadsOwnReadDoesNotHideAnothers) {
  RaceFinder races = started();
  races.access(0, 0, 4, kRead);
  races.access(40, 0, 4, kRead);
  EXPECT_EQ(races.access(40, 0, 4, kWrite), 0);
}

}  // namespace
}  // namespace opgraft::emulator
