// libFuzzer's entry points. Usage: fuzzer TARGET CORPUS_FOLDER [libFuzzer's options], or TARGET FILE to replay one.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "fuzz/target.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace fuzz {
namespace {

const Target* chosen_target = nullptr;
std::size_t accepted_inputs = 0;

void write_seeds(const std::filesystem::path& corpus) {
  int number = 0;
  for (const std::string& seed : chosen_target->seeds()) {
    require(chosen_target->run(seed), "every seed is accepted");
    std::ofstream(corpus / ("seed-" + std::to_string(number++)), std::ios::binary) << seed;
  }
}

}  // namespace

void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "ERROR: it is not true that %s\n", claim);
  std::abort();
}

void mutate_bytes(std::string& input, Random& /*random*/) {
  constexpr std::size_t kRoomToGrow = 32;
  const std::size_t size = input.size();
  input.resize(size + kRoomToGrow);
  input.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(input.data()), size, input.size()));
}

extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  require(*count > 2, "a target and a corpus were given");
  for (const Target* target : std::array{&kPayload, &kManifest, &kExpressions, &kSavedLayer}) {
    if (target->name == (*words)[1]) chosen_target = target;
  }
  require(chosen_target != nullptr, "the target is payload, manifest, expressions or saved_layer");
  std::copy(*words + 2, *words + *count, *words + 1);
  --*count;
  if (std::filesystem::is_directory((*words)[1])) write_seeds((*words)[1]);
  std::atexit([] { std::fprintf(stderr, "stat::accepted_inputs: %zu\n", accepted_inputs); });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (chosen_target->run({reinterpret_cast<const char*>(data), size})) ++accepted_inputs;
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  Random random(seed);
  std::string input(reinterpret_cast<const char*>(data), size);
  chosen_target->mutate(input, random);
  return input.copy(reinterpret_cast<char*>(data), max_size);
}

}  // namespace fuzz
