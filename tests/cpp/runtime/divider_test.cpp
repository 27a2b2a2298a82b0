#include "runtime/divider.hpp"

#include <gtest/gtest.h>

#include <random>

namespace opgraft::runtime {
namespace {

template <typename Word>
void check_against_division() {
  constexpr int kBits = std::numeric_limits<Word>::digits;
  constexpr Word kMax = std::numeric_limits<Word>::max() / 2;
  std::mt19937_64 random(4);
  std::vector<Word> divisors{kMax};
  for (int bits = 0; bits < kBits - 1; ++bits) {
    const Word power = Word{1} << bits;
    divisors.insert(divisors.end(), {power, power + 1, (2 * power) - 1});
    for (int draw = 0; draw < 200; ++draw) divisors.push_back(power + static_cast<Word>(random() % power));
  }
  for (const Word divisor : divisors) {
    const auto [d, multiplier, shift] = divider_words(divisor);
    ASSERT_EQ(d, divisor);
    const Word any = static_cast<Word>(random()) / 2;
    const Word last_multiple = kMax / d * d;
    for (const Word n :
         {Word{0}, Word{d - 1}, d, any, Word{any / d * d}, Word{last_multiple - 1}, last_multiple, kMax}) {
      const auto high_word = static_cast<Word>((__uint128_t{n} * multiplier) >> kBits);
      ASSERT_EQ(static_cast<Word>(high_word + n) >> shift, n / d) << n << " / " << d;
    }
  }
}

TEST(Divider, ThirtyTwoBits) { check_against_division<std::uint32_t>(); }
TEST(Divider, SixtyFourBits) { check_against_division<std::uint64_t>(); }

}  // namespace
}  // namespace opgraft::runtime
