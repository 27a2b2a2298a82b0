#include "compiler/anchors/wgmma_tiling.hpp"

#include <algorithm>

namespace opgraft::compiler {
namespace {

constexpr int kBarrierBytes = 512;
constexpr int kPatchRows = 16;

int parts_in(int a, int b) { return (a + b - 1) / b; }

int pass_rows(const WgmmaTiling& tiling) { return 128 * std::max(tiling.gatherers, 1) * 8 / tiling.depth; }

int stage_bytes(const WgmmaTiling& tiling) {
  const int rows =
      tiling.taps > 1 ? tiling.passes() * pass_rows(tiling) : tiling.rows / WgmmaTiling::kGroupRows * tiling.box_rows;
  return rows * tiling.depth * 2 + (tiling.slots > 0 ? 0 : tiling.slot_bytes());
}

int bytes_beside_ring(const WgmmaTiling& tiling, int streams) {
  const int rows = tiling.rows / WgmmaTiling::kGroupRows * tiling.box_rows;
  const int in_tile = rows / kPatchRows * (tiling.width / streams / WgmmaTiling::kPatchColumns);
  const int patches =
      tiling.split > 1 ? parts_in(in_tile, tiling.split) * tiling.split * streams : 4 * tiling.teams * tiling.groups;
  return patches * kPatchRows * WgmmaTiling::kPatchColumns * 4 + tiling.slots * tiling.slot_bytes() + kBarrierBytes;
}

}  // namespace

int WgmmaTiling::passes() const { return parts_in(rows + halo(), pass_rows(*this)); }

int WgmmaTiling::box_columns(int streams, int interleave) const {
  return interleave > 0 || width / streams % 64 == 0 ? 64 : 32;
}

int WgmmaTiling::threads() const { return 128 * (teams * groups + std::max(gatherers, 1)); }

int WgmmaTiling::stages(int streams) const {
  return std::min(16, (most_kilobytes * 1024 - bytes_beside_ring(*this, streams)) / stage_bytes(*this));
}

int WgmmaTiling::shared_bytes(int streams) const {
  return stages(streams) * stage_bytes(*this) + bytes_beside_ring(*this, streams);
}

}  // namespace opgraft::compiler
