#include "program/allowed_payloads.hpp"

#include <algorithm>
#include <cctype>

#include "program/allowed_list.hpp"
#include "program/payload.hpp"
#include "program/sample_programs.hpp"
#include "program/sha256.hpp"

namespace opgraft::samples {
namespace {

class AllowedPayloads : public testing::Test {
 protected:
  [[nodiscard]] auto reading() const {
    return [this] { read_payload(payload_); };
  }

  const std::string payload_ = write_payload(increment());
  const std::string hash_ = sha256(payload_);
  const std::string other_ = sha256("other");
};

std::string utf16(std::string_view ascii, bool big_endian) {
  std::string bytes = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char letter : ascii) bytes += big_endian ? std::string{'\0', letter} : std::string{letter, '\0'};
  return bytes;
}

TEST_F(AllowedPayloads, ListsAreReadAsPeopleWriteThem) {
  std::string upper = hash_;
  std::ranges::transform(hash_, upper.begin(), [](char digit) { return std::toupper(digit); });
  const std::string commented = "# ours\r\n\r\n" + other_ + "\r\n \t" + hash_ + "  # it\r\n";
  for (const std::string& text :
       {hash_, upper + "\n", commented, "\xEF\xBB\xBF" + hash_, utf16(commented, false), utf16(commented, true)}) {
    const AllowedList list(text);
    EXPECT_NO_THROW(reading()()) << text;
  }
}

TEST_F(AllowedPayloads, AnUnlistedOneIsRefusedUnlessItIsNotToRun) {
  const AllowedList list(other_ + "\n# " + hash_);
  EXPECT_THAT(reading(), FailsWith(hash_, "not in OPGRAFT_ALLOWED_PAYLOADS", "add that hash"));
  EXPECT_EQ(read_any_payload(payload_).faults, increment().faults);
}

TEST_F(AllowedPayloads, TheRefusalComesBeforeDecompressing) {
  std::string damaged = payload_;
  damaged.back() ^= 1;
  const AllowedList list(hash_);
  EXPECT_THROW(read_payload(damaged), NotAllowed);
}

TEST_F(AllowedPayloads, ABadListAllowsNothing) {
  for (const std::string& line : {other_.substr(1), other_ + "0", other_ + " name", "g" + other_.substr(1)}) {
    const AllowedList list(hash_ + "\n" + line);
    EXPECT_THAT(reading(), FailsWith(hash_, "other than a hash on line 2"));
  }
  for (const char* text : {"", "\xEF\xBB\xBF", "# none yet\n"}) {
    const AllowedList list(text);
    EXPECT_THAT(reading(), FailsWith(hash_, "lists no hash"));
  }
  const AllowedList list(hash_ + std::string(std::size_t{16} << 20U, '\n'));
  EXPECT_THAT(reading(), FailsWith("has over"));
  std::filesystem::remove(list.path());
  EXPECT_THAT(reading(), FailsWith(hash_, "cannot be read"));
  std::filesystem::create_directory(list.path());
  EXPECT_THAT(reading(), FailsWith(hash_, "cannot be read"));
}

}  // namespace
}  // namespace opgraft::samples
