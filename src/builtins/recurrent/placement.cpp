#include "builtins/recurrent/placement.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

namespace opgraft::builtins::recurrent {
namespace {

constexpr int kChunkBytes = 16;
constexpr int kTile = 8;             // sequences that tensor cores take at once
constexpr int kMostRegisters = 128;  // of a thread's 255
constexpr int kMostRegistersOfGrid = 160;
constexpr int kMostGroupsInFlight = 8;      // a warp of a grid holds them in registers
constexpr int kMostRowsOfWarp = 128;        // their sums take registers too
constexpr int kMostCells = 8;               // of a thread
constexpr int kMostSharedBytes = 99 << 10;  // what every GPU since sm_80 can give a block
constexpr int kLargestCluster = 16;
constexpr int kLargestGrid = 192;
constexpr int kLargestHidden = 8192;  // beyond all of the above, and small enough for arithmetic in `int`

int parts_in(int size, int part) { return (size + part - 1) / part; }

std::optional<Placement> place(const Layer& layer, Reach reach, int units, int warps, int splits) {
  const int lanes = kChunkBytes / static_cast<int>(size_of(layer.dtype));
  const bool is_grid = reach == Reach::Grid;
  Placement team{};
  team.reach = reach;
  team.tensor_cores = uses_tensor_cores(layer);
  team.units = units;
  team.blocks = parts_in(layer.hidden, units);
  team.warps = warps;
  team.splits = splits;
  team.groups = parts_in(layer.hidden, 4 * lanes * splits);

  // Without linear_before_reset, a GRU has one product for its gates and another for its candidate.
  const bool resets_first = layer.cell == Cell::Gru && !layer.linear_before_reset;
  const auto padded_rows = [&](int gates) {
    const int band = team.tensor_cores || units * gates <= 16 ? 16 : 32;
    const int rows_at_once = band * warps / splits;
    return parts_in(units * gates, rows_at_once) * rows_at_once;
  };
  const int rows = padded_rows(resets_first ? 2 : layer.gates());
  const int second_rows = resets_first ? padded_rows(1) : 0;
  team.registers = (rows + second_rows) * splits / warps * team.groups / 2;
  if (rows * splits / warps > kMostRowsOfWarp) return std::nullopt;
  // A block of few units has few sums and cells to keep, and nothing after the grid keeps R on chip.
  const int most_registers = is_grid && units == 16 && lanes == 8 ? kMostRegistersOfGrid : kMostRegisters;
  if (team.registers > most_registers || units > team.threads()) return std::nullopt;
  if (is_grid && (splits != warps || team.groups > kMostGroupsInFlight)) return std::nullopt;

  // Both strides keep the accesses of neighbouring quads in different banks.
  const int chunks = std::max(4 * team.groups * splits, team.blocks * units / lanes);
  team.state_stride = (parts_in(chunks + 4, 8) * 8) - 4;
  team.sum_stride = rows + (team.tensor_cores ? 4 : 0);

  // A wave gives every thread a cell. A grid takes two waves, unless one already gives a thread more.
  const int wave = is_grid ? std::max(team.threads() / units, kTile) : kTile;
  team.sequences = is_grid && wave * units == team.threads() ? 2 * wave : wave;
  const int cells = parts_in(team.sequences * units, team.threads());
  const int outgoing = cells * team.threads() / lanes;
  const int exchange = is_grid                 ? team.state_stride * kTile * (team.tensor_cores ? 1 : 2)
                       : reach == Reach::Block ? team.state_stride * kTile
                                               : (2 * team.state_stride * kTile) + outgoing + 1;
  team.shared_bytes = (exchange * kChunkBytes) + (splits * wave * team.sum_stride * 4);
  if (cells > kMostCells || team.shared_bytes > kMostSharedBytes) return std::nullopt;
  return team;
}

/// Roughly the cycles of a step that depend on how a block's warps share its work.
int cost(const Placement& team) {
  const int product = team.registers * (team.warps == 4 ? 10 : 18) / (team.tensor_cores ? 5 : 10);
  const int reading_state = team.groups * (team.tensor_cores ? team.warps + 8 : 4 * team.warps);
  const int passing_sums = (team.sum_stride * team.splits / 4) + (6 * team.splits);
  return product + reading_state + passing_sums;
}

}  // namespace

std::string Placement::source() const {
  constexpr std::array kReaches{"Block", "Cluster", "Grid"};
  return fmt::format(R"(struct Placement {{
  static constexpr auto kReach = og::rnn::Reach::{};
  static constexpr bool kTensorCores = {};
  static constexpr int kUnits = {}, kBlocks = {}, kWarps = {}, kSplits = {}, kGroups = {}, kSequences = {};
  static constexpr int kStateStride = {}, kSumStride = {}, kSharedBytes = {};
}};
)",
                     kReaches.at(static_cast<std::size_t>(reach)), tensor_cores, units, blocks, warps, splits, groups,
                     sequences, state_stride, sum_stride, shared_bytes);
}

std::vector<Placement> placements(const Layer& layer, Reach reach) {
  std::vector<Placement> found;
  if (layer.dtype == DType::Float64 || layer.hidden > kLargestHidden) return found;
  const int most_blocks = reach == Reach::Block ? 1 : reach == Reach::Cluster ? kLargestCluster : kLargestGrid;
  for (int units = 8; units <= 256; units *= 2) {
    const int blocks = parts_in(layer.hidden, units);
    if (blocks > most_blocks) continue;
    if (blocks == 1 && reach != Reach::Block) break;
    std::optional<Placement> best;
    for (const int warps : {4, 8}) {
      for (int splits = 1; splits <= warps; splits *= 2) {
        const auto team = place(layer, reach, units, warps, splits);
        if (team && (!best || cost(*team) < cost(*best))) best = team;
      }
    }
    // Blocks of 8 units gain nothing over those of 16, so they serve only where those do not.
    if (best && units == 16) found.clear();
    if (best) found.push_back(*best);
    if (blocks == 1) break;
  }
  return found;
}

}  // namespace opgraft::builtins::recurrent
