#include "toolchain/cache.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "program/sha256.hpp"
#include "toolchain/files.hpp"

namespace opgraft::toolchain {
namespace {

using program::sha256;

TEST(Sha256, MatchesTheStandardsExamples) {
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"),
            "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  EXPECT_EQ(sha256(std::string(1000000, 'a')), "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

struct CacheTest : testing::Test {
  TemporaryFolder root;
  std::filesystem::path folder = root.path() / "made on demand";
  Cache cache{folder};
  Cache::Key key{{"ab", "c"}};
  Cache::Key other_key{{"a", "bc"}};
};

TEST_F(CacheTest, FindsWhatWasStoredUnderThatKeyOnly) {
  const std::string content("with\0zero", 9);
  EXPECT_EQ(cache.find(key), std::nullopt);
  cache.store(key, content);
  EXPECT_EQ(Cache(folder).find(key), content);
  EXPECT_EQ(cache.find(other_key), std::nullopt);
}

TEST_F(CacheTest, DamagedEntriesAreMissesAndCanBeReplaced) {
  cache.store(other_key, "another");
  cache.store(key, "content");
  const std::string entry = *read_file(folder / key.digest());
  for (const std::string& damaged : {std::string(), entry.substr(0, entry.size() - 1), "C" + entry.substr(1),
                                     *read_file(folder / other_key.digest())}) {
    write_file(folder / key.digest(), damaged);
    EXPECT_EQ(cache.find(key), std::nullopt);
    cache.store(key, "content");
    EXPECT_EQ(cache.find(key), "content");
  }
}

TEST_F(CacheTest, FolderThatCannotBeMadeIsHarmless) {
  write_file(folder, "a file is in the way");
  cache.store(key, "content");
  EXPECT_EQ(cache.find(key), std::nullopt);
}

TEST_F(CacheTest, FullDiskLeavesNothingBehind) {
  rlimit unlimited{};
  getrlimit(RLIMIT_FSIZE, &unlimited);
  const rlimit limited{100, unlimited.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &limited);
  cache.store(key, std::string(1000, 'x'));
  setrlimit(RLIMIT_FSIZE, &unlimited);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

TEST_F(CacheTest, ReadersAlwaysSeeAWholeEntryWhileOthersWrite) {
  const std::string content(100000, 'x');
  std::vector<std::jthread> builds;
  for (int build = 0; build < 4; ++build) {
    builds.emplace_back([&] {
      for (int round = 0; round < 20; ++round) {
        cache.store(key, content);
        EXPECT_TRUE(cache.find(key) == content);
      }
    });
  }
}

TEST_F(CacheTest, WhatAKilledProcessLeftIsRemovedAndWhatIsInUseIsNot) {
  const auto entries = [&] { return std::distance(std::filesystem::directory_iterator(folder), {}); };
  cache.store(other_key, "another");
  const TemporaryFolder in_use(folder);
  EXPECT_EXIT(
      {
        const TemporaryFolder abandoned(folder);
        write_file(abandoned.path() / "entry", "half");
        std::raise(SIGKILL);
      },
      testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(entries(), 3);
  cache.store(other_key, "another");
  EXPECT_EQ(entries(), 2);
  EXPECT_TRUE(std::filesystem::exists(in_use.path()));
}

}  // namespace
}  // namespace opgraft::toolchain
