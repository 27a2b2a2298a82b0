// The Program reader, from outside and from behind its checksum.
#include <zstd.h>

#include <algorithm>

#include "fuzz/exercise.hpp"
#include "fuzz/json_mutator.hpp"
#include "fuzz/seed_programs.hpp"
#include "program/manifest.hpp"
#include "program/packing.hpp"
#include "program/payload.hpp"
#include "program/validate.hpp"

namespace fuzz {

using namespace opgraft;           // NOLINT(google-build-using-namespace)
using namespace opgraft::program;  // NOLINT(google-build-using-namespace)

namespace {

// An input of the manifest target is the manifest, a zero byte and the blobs.

std::string joined(const Content& content) { return content.manifest + '\0' + content.blobs; }

Content split(std::string_view input) {
  const std::string_view manifest = input.substr(0, input.find('\0'));
  return {std::string(manifest), std::string(input.substr(std::min(manifest.size() + 1, input.size())))};
}

std::vector<std::string> for_each_seed(std::string (*write)(const Program&)) {
  std::vector<std::string> seeds;
  for (const Program& program : seed_programs()) seeds.push_back(write(program));
  return seeds;
}

void mutate_content(Content& content, Random& random) {
  static const JsonMutator kMutator(for_each_seed([](const Program& seed) { return write_manifest(seed).manifest; }));
  if (random() % 8 == 0) {
    mutate_bytes(content.manifest, random);
  } else {
    kMutator.mutate(content.manifest, random);
  }
  if (random() % 32 == 0) content.blobs.resize(random() % 4, 'b');
}

bool run_manifest(std::string_view input) {
  const Content content = split(input);
  Program program;
  const bool accepted = succeeds([&] {
    program = read_manifest(content.manifest, content.blobs);
    validate(program);
  });
  if (accepted) exercise(program);
  return accepted;
}

void mutate_manifest(std::string& input, Random& random) {
  Content content = split(input);
  mutate_content(content, random);
  input = joined(content);
}

bool run_payload(std::string_view input) {
  Program program;
  if (!succeeds([&] { program = read_any_payload(input); })) return false;
  const Program again = read_any_payload(write_payload(program));
  require(joined(write_manifest(again)) == joined(write_manifest(program)), "a payload reads back equal");
  return true;
}

/// Edits the content and compresses it again, which makes the checksum right. False if there is none to edit.
bool mutate_inside(std::string& payload, Random& random) {
  if (payload.size() < samples::kHeaderBytes) return false;
  std::string plain(4096, '\0');
  const std::string_view frame = std::string_view(payload).substr(samples::kHeaderBytes);
  const std::size_t size = ZSTD_decompress(plain.data(), plain.size(), frame.data(), frame.size());
  if (ZSTD_isError(size) != 0) return false;
  plain.resize(size);
  const std::size_t manifest_bytes = plain.rfind('}') + 1;
  Content content{plain.substr(0, manifest_bytes), plain.substr(manifest_bytes)};
  mutate_content(content, random);
  payload = samples::pack(content);
  return true;
}

void mutate_payload(std::string& payload, Random& random) {
  if (random() % 4 == 0 && mutate_inside(payload, random)) return;
  mutate_bytes(payload, random);
  // Otherwise every change of length would stop at the header's last word, the size of the frame.
  if (payload.size() >= samples::kHeaderBytes && random() % 4 != 0) {
    payload.replace(samples::kHeaderBytes - 4, 4, samples::word(payload.size() - samples::kHeaderBytes));
  }
}

}  // namespace

const Target kManifest{"manifest", run_manifest,
                       [] { return for_each_seed([](const Program& seed) { return joined(write_manifest(seed)); }); },
                       mutate_manifest};
const Target kPayload{"payload", run_payload, [] { return for_each_seed(write_payload); }, mutate_payload};

}  // namespace fuzz
