#include "program/payload.hpp"

#include <functional>
#include <random>

#include "program/limits.hpp"
#include "program/manifest.hpp"
#include "program/packing.hpp"
#include "program/sample_programs.hpp"

namespace opgraft::samples {
namespace {

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

std::function<void()> reading(const std::string& payload) {
  return [payload] { read_payload(payload); };
}

std::function<void()> reading_edited(const std::string& from, const std::string& to) {
  Content content = write_manifest(everything());
  content.manifest = replaced(content.manifest, from, to);
  return reading(pack(content));
}

TEST(Payload, RoundTripKeepsEverything) {
  const Program original = everything();
  const std::string payload = write_payload(original);
  const Program read = read_payload(payload);
  EXPECT_EQ(write_payload(read), payload);
  EXPECT_EQ(read.inputs[1].name, original.inputs[1].name);
  EXPECT_EQ(read.modules[0].images[1].bytes, "ptx 80");
  EXPECT_EQ(read.modules[1].source, original.modules[1].source);
}

// Released models hold this text. If it has to change, so does the format's version.
TEST(Payload, VersionOneIsFrozen) {
  const Content frozen{
#include "program/version_1_manifest.inc"
      , std::string("sourcecubin 90ptx 80\0\1\2", 23)};
  const Content written = write_manifest(read_payload(pack(frozen)));
  EXPECT_EQ(written.manifest, write_manifest(everything()).manifest);
  EXPECT_EQ(written.blobs, frozen.blobs);
}

TEST(Payload, EveryTruncationAndExtensionIsRefused) {
  const std::string payload = write_payload(everything());
  for (std::size_t size = 0; size < payload.size(); ++size) {
    EXPECT_THAT(reading(payload.substr(0, size)), FailsWith("damaged")) << size;
  }
  EXPECT_THAT(reading(payload + '\0'), FailsWith("damaged"));
}

TEST(Payload, EveryFlippedBitIsRefusedOrHarmless) {
  const std::string payload = write_payload(everything());
  for (std::size_t bit = 0; bit < payload.size() * 8; ++bit) {
    std::string damaged = payload;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << (bit % 8)));
    Program read;
    try {
      read = read_payload(damaged);
    } catch (const Error&) {
      continue;
    }
    EXPECT_GE(bit / 8, kHeaderBytes);
    EXPECT_EQ(write_payload(read), payload) << bit;
  }
}

TEST(Payload, EditedManifestsAreReadOrRefusedWithAnError) {
  const Content original = write_manifest(everything());
  const std::string alphabet = "0123456789-.e\"[]{},:%";
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    Content content = original;
    content.manifest[random() % content.manifest.size()] = alphabet[random() % alphabet.size()];
    try {
      read_payload(pack(content));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 2000);
  EXPECT_LT(refused, 3000);
}

TEST(Payload, ChecksumIsRequired) {
  EXPECT_THAT(reading(pack(write_manifest(increment()), false)), FailsWith("checksum"));
}

TEST(Payload, NewerVersionSaysToUpgrade) {
  EXPECT_THAT(reading(write_payload(increment()).replace(8, 4, word(3))), FailsWith("version 3", "Upgrade opgraft"));
}

TEST(Payload, UnknownKindsAreNamed) {
  EXPECT_THAT(reading_edited("\"fill\",\"label", "\"gemm\",\"label"), FailsWith("step of kind 'gemm'", "Upgrade"));
  EXPECT_THAT(reading_edited("status_word", "texture"), FailsWith("argument of kind 'texture'", "Upgrade"));
  EXPECT_THAT(reading_edited("\"cubin\"", "\"hsaco\""), FailsWith("image of kind 'hsaco'"));
  EXPECT_THAT(reading_edited("floor_div", "power"), FailsWith("operation 'power'"));
}

TEST(Payload, NumbersAreNeitherRoundedNorWrapped) {
  EXPECT_THAT(reading_edited("\"module\":0", "\"module\":4294967296"), FailsWith("out of range"));
  EXPECT_THAT(reading_edited("\"module\":0", "\"module\":0.5"), FailsWith("not an integer"));
  EXPECT_THAT(reading_edited("\"module\":0", "\"module\":2"), FailsWith("module 2"));
}

TEST(Payload, ReferencesStayInRange) {
  EXPECT_THAT(reading_edited("[\"axis\",0,0]", "[\"add\",0,0]"), FailsWith("does not come before"));
  EXPECT_THAT(reading_edited("\"guard\":null", "\"guard\":9999"), FailsWith("no expression 9999"));
  EXPECT_THAT(reading_edited("\"source\":6", "\"source\":600"), FailsWith("past the end"));
  EXPECT_THAT(reading_edited("\"source\":6", "\"source\":5"), FailsWith("belong to no module"));
}

TEST(Payload, LimitsAreCheckedBeforeMemoryOrStackIsSpent) {
  EXPECT_THAT(reading(write_payload(increment()).replace(16, 4, word(kMaxContentBytes))), FailsWith("too large"));
  EXPECT_THAT(reading(write_payload(increment()).append(kMaxPayloadBytes, '\0')), FailsWith("the limit is"));
  EXPECT_THAT(reading(pack({std::string(kMaxManifestBytes, '['), ""})), FailsWith("nested"));

  std::string chain = R"({"expressions":[["constant",1,0])";
  for (std::size_t row = 1; row < kMaxExpressions; ++row) chain += ",[\"add\",0," + std::to_string(row - 1) + "]";
  EXPECT_THAT(reading(pack({chain + "]}", ""})), FailsWith("nested more than 2048"));
}

TEST(Payload, MessagesQuoteLittleOfIt) {
  const std::string token(100'000, 'a');
  const auto briefly = testing::Throws<Error>(
      testing::ResultOf([](const Error& error) { return std::string(error.what()).size(); }, testing::Lt(500)));
  EXPECT_THAT(reading_edited("floor_div", token), briefly);
  EXPECT_THAT(reading(pack({'"' + token, ""})), briefly);
}

TEST(Payload, SharedExpressionsAreStoredOnce) {
  Program program = increment();
  Expr doubled = Expr::axis(0, 0);
  for (int level = 0; level < 1000; ++level) doubled = max(doubled, doubled);
  program.outputs[0].shape[0] = doubled;
  EXPECT_LT(write_manifest(read_payload(write_payload(program))).manifest.size(), 20'000);
}

TEST(Payload, ArchitecturesShareTextAcrossMegabytes) {
  std::mt19937 random(2);
  std::string code(std::size_t{5} << 20U, '\0');
  for (char& byte : code) byte = static_cast<char>(random());
  Program program = increment();
  for (Image& image : program.modules[0].images) image.bytes = code;
  EXPECT_LT(write_payload(program).size(), code.size() * 11 / 10);
}

}  // namespace
}  // namespace opgraft::samples
