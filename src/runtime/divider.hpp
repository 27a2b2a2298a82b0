#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace opgraft::runtime {

/// The words that `program::Divider` defines. `divisor` is at least 1, and its top bit is clear.
template <typename Word>
constexpr std::array<Word, 3> divider_words(Word divisor) {
  using Wide = std::conditional_t<sizeof(Word) == 4, std::uint64_t, __uint128_t>;
  const auto shift = static_cast<Word>(std::bit_width(static_cast<Word>(divisor - 1)));
  const Wide excess = (Wide{1} << shift) - divisor;
  return {divisor, static_cast<Word>(((excess << std::numeric_limits<Word>::digits) / divisor) + 1), shift};
}

}  // namespace opgraft::runtime
