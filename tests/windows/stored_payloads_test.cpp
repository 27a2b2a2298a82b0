// Models are built on Linux. check_dlls.py leaves their payloads in the current folder, with what Linux reads in each.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include "program/describe.hpp"
#include "program/payload.hpp"

namespace opgraft::program {
namespace {

std::string content(const std::string& file) {
  std::ifstream stream(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

TEST(StoredPayloads, AreReadAsOnLinux) {
  int index = 0;
  for (std::string stem; std::filesystem::exists((stem = std::to_string(index)) + ".payload"); ++index) {
    EXPECT_EQ(describe(read_payload(content(stem + ".payload"))), content(stem + ".json")) << stem;
  }
  EXPECT_GT(index, 0);
}

}  // namespace
}  // namespace opgraft::program
