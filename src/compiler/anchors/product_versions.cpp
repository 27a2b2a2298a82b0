// The versions of a matrix product's kernel, by class of sizes.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <set>

#include "compiler/anchors/product_tiling.hpp"
#include "compiler/anchors/versions.hpp"
#include "compiler/fusion/epilogues.hpp"
#include "program/library_calls.hpp"

namespace opgraft::compiler {
namespace {

constexpr int kLanes = 8;  ///< of the epilogues that follow the tensor cores
/// Where lines are short, their padding may take the rows past what the plan has checked against its indices.
constexpr std::int64_t kMostLineRows = std::int64_t{1} << 31;

const Product& product_of(const Anchor& anchor) { return std::get<Product>(anchor.work); }

/// Tilings count their depth in 16-bit pieces, since a float32 takes the room and the time of two.
int halves_in_element(const Anchor& anchor) { return std::max(size_of(anchor.result->dtype) / 2, 1); }

/// The fields are those of kernels/product/with_mma.cuh. Each fits the 99 KB that all GPUs from sm_80 on allow.
struct MmaTiling {
  int rows, columns, depth, warp_rows, warp_columns, warp_depth, stages;
};

std::set<int> symbols_in(Index size) {
  std::set<int> ids;
  for_each_atom(size, [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::Symbol) ids.insert(atom.id);
  });
  return ids;
}

int loaded_registers(const AnchoredKernel::Part& part) {
  int bytes = 0;
  for (const Value load : part.epilogue.loads()) {
    if ((load->vars & ~bit(kColumnAxis)) != 0)
      bytes += size_of(load->dtype) * ((load->vars & bit(kColumnAxis)) != 0 ? kLanes : 1);
  }
  return bytes / 4;
}

ProductSizes::Layer describe_layer(const AnchoredKernel& kernel, bool has_fixed_size, std::int64_t rows) {
  constexpr std::int64_t kTypicalPitch = 64;
  const Product& product = product_of(kernel.anchor());
  ProductSizes::Layer layer{.has_fixed_weights = has_fixed_size && product.right.strides[kBatchAxis] == 0};
  if (!product.windows) return layer;
  layer.gathers = true;
  layer.samples = std::ranges::count(reachable({product.windows}), ValueNode::Kind::Load,
                                     [](Value value) { return value->kind; }) > 1;
  if (const Product::Lines& lines = product.lines; lines.pixels && product.right.strides[kColumnAxis] != 1) {
    const int halo = (lines.taps - 1) * lines.dilation;
    const std::int64_t pitch = lines.pitch.constant().value_or(kTypicalPitch + halo);
    layer.line_channels = lines.channels * halves_in_element(kernel.anchor());
    layer.taps = lines.taps;
    layer.dilation = lines.dilation;
    layer.line_rows = rows * pitch / (pitch - halo);
  }
  return layer;
}

/// Sizes that the product may meet, with more and more rows: one free size of the batches or the rows grows from 1.
std::vector<ProductSizes> sample_sizes(const AnchoredKernel& kernel) {
  constexpr std::int64_t kTypicalLength = 512;
  constexpr std::int64_t kManyRows = 32768;
  constexpr std::int64_t kLargeBatch = 32;
  const Index batches = kernel.anchor().result.size(kBatchAxis);
  const Index rows = kernel.anchor().result.size(kRowAxis);
  const Product& product = product_of(kernel.anchor());
  const Index depth = product.depth;
  std::set<int> lengths = symbols_in(depth);
  for (const AnchoredKernel::Part& part : kernel.parts) lengths.merge(symbols_in(part.epilogue.columns));
  std::set<int> free = symbols_in(batches * rows);
  std::erase_if(free, [&](int id) { return lengths.contains(id); });

  std::vector<ProductSizes> samples;
  // The powers of two, and the numbers halfway between them.
  for (std::uint64_t scale = 1; scale <= kManyRows; scale += std::max<std::uint64_t>(std::bit_floor(scale) / 2, 1)) {
    Substitution sampled([&](const Atom& leaf) -> std::optional<Index> {
      return lengths.contains(leaf.id)  ? kTypicalLength
             : leaf.id == *free.begin() ? static_cast<std::int64_t>(scale)
                                        : 1;
    });
    const auto at = [&](Index size) { return std::max<std::int64_t>(sampled(size).constant().value_or(1), 1); };
    ProductSizes sizes{at(batches),
                       at(rows),
                       at(depth) * halves_in_element(kernel.anchor()),
                       {},
                       kernel.parts.front().sums(),
                       kernel.parts.front().interleave,
                       0};
    // Sizes that are divided or reduced on the way, as an image's sides are, would leave the rows far behind.
    if (!free.empty() && sizes.all_rows() < static_cast<std::int64_t>(scale))
      sizes.rows = static_cast<std::int64_t>(scale);
    if (product.is_layer) sizes.layer = describe_layer(kernel, lengths.empty(), sizes.rows);
    for (const AnchoredKernel::Part& part : kernel.parts) {
      sizes.columns.push_back(at(part.epilogue.columns));
      sizes.loaded_registers = std::max(sizes.loaded_registers, loaded_registers(part));
    }
    if (samples.empty() || sizes.all_rows() > samples.back().all_rows()) samples.push_back(std::move(sizes));
    if (free.empty() || (scale >= kLargeBatch && samples.back().all_rows() >= kManyRows)) break;
  }
  return samples;
}

class ProductWriter {
 public:
  ProductWriter(const AnchoredKernel& kernel, Versions& versions)
      : kernel_(kernel),
        versions_(versions),
        batches_(kernel.anchor().result.size(kBatchAxis)),
        rows_(kernel.anchor().result.size(kRowAxis)),
        product_(product_of(kernel.anchor())),
        streams_(kernel.parts.front().sums()),
        interleave_(kernel.parts.front().interleave) {}

  void add_plain() {
    constexpr int kTile = 64;
    versions_.add(1, [&] {
      const auto operand = [&](const Operand& each, Index /*columns*/ = 0) { return strided(each, false); };
      versions_.launch({.label = label("plain"),
                        .entry = "opgraft_product",
                        .header = "product/plain.cuh",
                        .further_header = windows_header(),
                        .config = {common_config(kTile, kTile), "static constexpr bool kDepthIsInnerInA = true;"},
                        .body = call("plain", {rows_, product_.depth},
                                     product_.windows ? windows(1) : operand(product_.left), operand, 1),
                        .blocks = tiles(ceil_div(rows_, kTile), kTile),
                        .threads = 256});
    });
  }

  void add_wgmma() {
    const auto has_batch = [](const Operand& operand) { return operand.strides[kBatchAxis] != 0; };
    if (!all_right([&](const Operand& each) { return has_batch(each) == has_batch(product_.right); })) {
      add_mma();
      return;
    }
    const std::vector<TilingClass> classes = choose_tilings(sample_sizes(kernel_));
    for (const TilingClass& each : classes) {
      const WgmmaTiling& tiling = each.tiling;
      const Index is_in_class = &each == &classes.back() ? 1 : at_most(batches_ * rows_, each.most_rows);
      const Index fits_box = tiling.box_rows < WgmmaTiling::kGroupRows ? at_most(rows_, tiling.box_rows) : 1;
      const Index fits_index = tiling.taps > 1 ? less(product_.lines.rows, kMostLineRows) : 1;
      versions_.add(suits_tensor_cores() * is_in_class * fits_box * fits_index, [&] { launch_wgmma(tiling); });
    }
  }

  void add_mma() {
    constexpr MmaTiling kFewRows{16, 32, 128, 1, 1, 4, 4};
    constexpr std::int64_t kFewResults = 100 * 128 * 128;  // too few for a large tile on every multiprocessor
    const MmaTiling small{64, 64, 64, 2, 2, 1, streams_ == 1 ? 4 : 3};
    const MmaTiling large{128, 128 / streams_, 32, 2, 2, 1, 4};
    const std::vector<ProductSizes> samples = sample_sizes(kernel_);
    const std::int64_t columns = streams_ * std::reduce(samples.front().columns.begin(), samples.front().columns.end());
    const auto add = [&](const MmaTiling& tiling, std::int64_t most_rows) {
      if (samples.front().all_rows() > most_rows) return;
      const Index is_in_class = samples.back().all_rows() <= most_rows ? 1 : at_most(batches_ * rows_, most_rows);
      versions_.add(suits_tensor_cores() * is_in_class, [&] { launch_mma(tiling); });
    };
    add(kFewRows, kFewRows.rows);
    add(small, kFewResults / columns);
    add(large, std::numeric_limits<std::int64_t>::max());
  }

  /// Convolutions have fewer columns than most products, and at a batch of one, few rows to a long depth.
  void add_convolution(Effort effort) {
    constexpr std::int64_t kFewResults = 100 * 128 * 128;   // too few for a large tile on every multiprocessor
    constexpr std::int64_t kVeryFewResults = 64 * 64 * 64;  // and for a small one on half of them
    const ProductSizes least = sample_sizes(kernel_).front();
    const std::int64_t columns = streams_ * std::reduce(least.columns.begin(), least.columns.end());
    const auto add = [&](const MmaTiling& tiling, std::optional<std::int64_t> most_results) {
      if (most_results && (effort != Effort::AllVersions || least.all_rows() * columns > *most_results)) return;
      const Index is_in_class = most_results ? at_most(batches_ * rows_, *most_results / columns) : 1;
      versions_.add(suits_tensor_cores() * is_in_class, [&] { launch_mma(tiling); });
    };
    // The widest tile of which no more than a quarter is left idle.
    const std::int64_t widest = std::ranges::max(least.columns);
    int width = 128 / streams_;
    while (width > 32 && 4 * widest < 3 * ((widest + width - 1) / width * width)) width /= 2;
    add({16, 32, 128, 1, 1, 4, 4}, kVeryFewResults);
    if (width > 32) add({64, 64, 64, 2, 2, 1, streams_ == 1 ? 4 : 3}, kFewResults);
    // A step of float32 is half as deep, and its barrier would come twice as often.
    const int depth = versions_.is_tf32() ? 64 : 32;
    const int stages = versions_.is_tf32() ? 3 : 4;
    add(width * streams_ == 128 ? MmaTiling{128, width, depth, 2, 2, 1, stages}
                                : MmaTiling{128, width, depth, 4, 1, 1, stages},
        std::nullopt);
  }

  /// Fusion has given the product no epilogue but a bias, so its one store is the dense result.
  void add_library() {
    namespace names = program::product;
    constexpr int kWorkspaceBytes = 4 << 20;
    const Kernel& epilogue = kernel_.parts.front().epilogue;
    const Operand& left = product_.left;
    const Operand& right = product_.right;
    const Index right_length = depth_is_inner() ? product_.depth : epilogue.columns;
    const Index right_lines = depth_is_inner() ? epilogue.columns : product_.depth;
    // A single line has the stride 0, and the library takes no lines that overlap.
    const Index left_pitch = select(equal(rows_, 1), product_.depth, left.strides[kRowAxis]);
    const Index right_pitch =
        select(equal(right_lines, 1), right_length, right.strides[depth_is_inner() ? kColumnAxis : kRowAxis]);
    versions_.add(at_most(product_.depth, left_pitch) * at_most(right_length, right_pitch), [&] {
      program::LibraryCall call{
          names::kFunction,
          {versions_.memory(left.tensor).buffer, versions_.memory(right.tensor).buffer,
           versions_.memory(epilogue.stores.front().tensor).buffer, versions_.scratch(kWorkspaceBytes)},
          {}};
      if (const auto bias = library_bias(kernel_)) call.buffers.push_back(versions_.memory(*bias).buffer);
      const auto type = static_cast<int>(kernel_.anchor().result->dtype);
      for (const Index integer : Shape{type, batches_, rows_, epilogue.columns, product_.depth, left.offset, left_pitch,
                                       left.strides[kBatchAxis], right.offset, right_pitch, right.strides[kBatchAxis],
                                       depth_is_inner() ? 1 : 0, versions_.is_tf32() ? 1 : 0}) {
        call.integers.push_back(versions_.on_host(integer));
      }
      versions_.call(label("cuBLASLt"), std::move(call));
    });
  }

 private:
  void launch_wgmma(const WgmmaTiling& tiling) {
    const int halves = halves_in_element(kernel_.anchor());
    const int step = tiling.depth / halves;
    const int columns = tiling.width / streams_;
    const int panel = tiling.box_columns(streams_, interleave_);
    const Index rows = tiling.taps > 1 ? product_.lines.rows : rows_;
    const Index depth = floor_div(product_.depth, tiling.taps);
    const std::string left =
        tiling.taps > 1 ? lines(depth)
        : product_.windows
            ? windows(kLanes / halves)
            : versions_.tensor_map(product_.left, {kColumnAxis, kRowAxis, kBatchAxis}, {depth, rows, batches_},
                                   {step, tiling.box_rows, 1}, 2 * tiling.depth);
    const auto right = [&](const Operand& operand, Index width) {
      return depth_is_inner()
                 ? versions_.tensor_map(operand, {kRowAxis, kColumnAxis, kBatchAxis}, {product_.depth, width, batches_},
                                        {step, panel, 1}, 2 * tiling.depth)
                 : versions_.tensor_map(operand, {kColumnAxis, kRowAxis, kBatchAxis}, {width, product_.depth, batches_},
                                        {panel, step, 1}, 2 * panel);
    };
    Lines body = call("with_wgmma", {rows, depth}, left, right, kLanes);
    body.push_back(
        fmt::format("static_assert(og::product::kWgmmaSharedBytes<Config> <= {});", tiling.shared_bytes(streams_)));
    const Index units = tiles(ceil_div(rows, tiling.unit_rows()), columns);
    versions_.launch(
        {.label = label(fmt::format("wgmma {} x {}{}{}{}{}", tiling.rows, columns, tiling.taps > 1 ? ", by lines" : "",
                                    tiling.teams > 1 ? fmt::format(", {} warpgroups in turns", 2 * tiling.groups) : "",
                                    tiling.box_rows < WgmmaTiling::kGroupRows ? ", few rows" : "",
                                    tiling.split > 1 ? fmt::format(", split in {}", tiling.split) : "")),
         .entry = "opgraft_product",
         .header = "product/with_wgmma.cuh",
         .further_header = windows_header(),
         .config = {common_config(tiling.rows, columns),
                    fmt::format(
                        "static constexpr int kTeams = {}, kGroups = {}, kStages = {}, kSplit = {}, kBoxRows = {};",
                        tiling.teams, tiling.groups, tiling.stages(streams_), tiling.split, tiling.box_rows),
                    fmt::format("static constexpr int kDepth = {}, kTaps = {}, kDilation = {}, kSlots = {};", step,
                                tiling.taps, tiling.dilation, tiling.slots),
                    fmt::format("static constexpr int kGatherers = {};", tiling.gatherers),
                    fmt::format("static constexpr bool kBIsConstant = {};",
                                all_right([&](const Operand& each) { return versions_.is_weight(each); })),
                    fmt::format("static constexpr bool kAHasBatch = {}, kBHasBatch = {};",
                                product_.left.strides[kBatchAxis] != 0, product_.right.strides[kBatchAxis] != 0)},
         .body = std::move(body),
         .blocks = tiling.split > 1 ? units * tiling.split : min(units, multiprocessors()),
         .threads = tiling.threads(),
         .cluster = tiling.split,
         .shared_bytes = tiling.shared_bytes(streams_),
         .blocks_per_multiprocessor = 1,
         .targets = {.architecture = 90, .specific = true, .emulator = false}});
  }

  void launch_mma(const MmaTiling& tiling) {
    const int bytes = tiling.stages * (tiling.rows + streams_ * tiling.columns) * tiling.depth * 2;
    // Other products have cuBLASLt on sm_75, which has neither the other types nor more shared memory than this.
    const bool suits_turing =
        product_.is_layer && kernel_.anchor().result->dtype == DType::Float16 && bytes <= 64 << 10;
    const auto operand = [&](const Operand& each, Index /*columns*/ = 0) { return strided(each, true); };
    const int run = kVectorBytes / size_of(kernel_.anchor().result->dtype);
    Lines body = call("with_mma", {rows_, product_.depth}, product_.windows ? windows(run) : operand(product_.left),
                      operand, kLanes);
    body.push_back(fmt::format("static_assert(og::product::kMmaSharedBytes<Config> <= {});", bytes));
    versions_.launch(
        {.label = label(fmt::format("mma {} x {}", tiling.rows, tiling.columns)),
         .entry = "opgraft_product",
         .header = "product/with_mma.cuh",
         .further_header = windows_header(),
         .config = {fmt::format("static constexpr int kDepth = {}, kStages = {};", tiling.depth, tiling.stages),
                    fmt::format("static constexpr int kWarpRows = {}, kWarpColumns = {}, kWarpDepth = {};",
                                tiling.warp_rows, tiling.warp_columns, tiling.warp_depth),
                    common_config(tiling.rows, tiling.columns)},
         .body = std::move(body),
         .blocks = tiles(ceil_div(rows_, tiling.rows), tiling.columns),
         .threads = 32 * tiling.warp_rows * tiling.warp_columns * tiling.warp_depth,
         .shared_bytes = bytes,
         .blocks_per_multiprocessor = 2,
         .targets = {.architecture = suits_turing ? 75 : 80}});
  }

  [[nodiscard]] std::string common_config(int rows, int columns) const {
    return fmt::format(
        "static constexpr int kStreams = {}, kInterleave = {}, kRows = {}, kColumns = {}, kDepthIsInnerInB = {:d};",
        streams_, interleave_, rows, columns, depth_is_inner());
  }

  /// Beyond what the operands and the epilogues ask for themselves.
  [[nodiscard]] Index suits_tensor_cores() const {
    const bool is_tf32 = versions_.is_tf32() && depth_is_inner();
    const VarId inner = depth_is_inner() ? kRowAxis : kColumnAxis;
    const bool has_runs = (product_.windows || product_.left.strides[kColumnAxis] == 1) &&
                          all_right([&](const Operand& each) { return each.strides[inner] == 1; });
    if (!has_runs || !(is_half(kernel_.anchor().result->dtype) || is_tf32)) return 0;
    return less(0, product_.depth) * equal(mod(product_.depth, kLanes), 0);
  }

  bool all_right(const std::function<bool(const Operand&)>& holds) const {
    return std::ranges::all_of(kernel_.parts, [&](const AnchoredKernel::Part& part) {
      return std::ranges::all_of(part.streams, [&](const Anchor& stream) { return holds(product_of(stream).right); });
    });
  }

  [[nodiscard]] bool depth_is_inner() const { return product_.right.strides[kColumnAxis] != 1; }

  [[nodiscard]] std::string label(const std::string& version) const {
    const std::size_t parts = kernel_.parts.size();
    return fmt::format("{}{}{}{}, {}", parts > 1 ? fmt::format("{} ", parts) : "",
                       interleave_ > 0 ? "rotary "
                       : streams_ > 1  ? "gated "
                                       : "",
                       product_.windows ? "convolution" : "product", parts > 1 ? "s" : "", version);
  }

  [[nodiscard]] std::string windows_header() const { return product_.windows ? "product/windows.cuh" : ""; }

  [[nodiscard]] Index tiles(Index down, int columns) const {
    Index across = 0;
    for (const AnchoredKernel::Part& part : kernel_.parts) across = across + ceil_div(part.epilogue.columns, columns);
    return batches_ * down * across;
  }

  std::string windows(int lanes) { return versions_.windows(product_.windows, product_.depth, lanes); }

  std::string lines(Index depth) {
    const Lines fields{versions_.windows(product_.lines.pixels, depth, kLanes / halves_in_element(kernel_.anchor())),
                       versions_.divider(product_.lines.pitch), versions_.divider(product_.lines.channels)};
    return fmt::format("og::product::lines({})", fmt::join(fields, ", "));
  }

  std::string strided(const Operand& operand, bool in_vectors) {
    // Braces evaluate in order, so equal kernels number their parameters alike.
    const Lines fields{versions_.pointer(operand, in_vectors), versions_.index(operand.strides[kBatchAxis]),
                       versions_.index(operand.strides[kRowAxis]), versions_.index(operand.strides[kColumnAxis])};
    return fmt::format("og::product::Strided<Config::Element, Index>{{{}}}", fmt::join(fields, ", "));
  }

  /// The body of a kernel that calls `function`. `right` gives the text for a right operand with so many columns.
  Lines call(const std::string& function, const std::array<Index, 2>& rows_and_depth, const std::string& left,
             const std::function<std::string(const Operand&, Index)>& right, int lanes) {
    Lines body{fmt::format("const auto a = {};", left)};
    const Lines sizes{versions_.index(batches_), versions_.index(rows_and_depth[0]),
                      versions_.index(rows_and_depth[1])};
    Lines names{fmt::format("{{{}}}", fmt::join(sizes, ", ")), "a"};
    for (const AnchoredKernel::Part& part : kernel_.parts) {
      const std::size_t number = names.size() - 2;
      Lines operands;
      for (const Anchor& stream : part.streams) {
        operands.push_back(fmt::format("b{}_{}", number, operands.size()));
        body.push_back(fmt::format("auto {} = {};", operands.back(),
                                   right(product_of(stream).right, stream.result.size(kColumnAxis))));
      }
      if (interleave_ > 0) operands.push_back(operands.front());
      body.push_back(fmt::format("auto epilogue{} = {};", number, versions_.epilogue(part, lanes)));
      names.push_back(fmt::format("part{}", number));
      body.push_back(fmt::format(
          "const og::product::Part<decltype({0}), {1}, decltype(epilogue{2}), Index> part{2}{{{{{3}}}, {4}, "
          "epilogue{2}}};",
          operands[0], streams_, number, fmt::join(operands, ", "), versions_.index(part.epilogue.columns)));
    }
    body.push_back(fmt::format("og::product::{}<Config>({});", function, fmt::join(names, ", ")));
    return body;
  }

  const AnchoredKernel& kernel_;
  Versions& versions_;
  Index batches_, rows_;
  const Product& product_;
  int streams_;
  int interleave_;
};

}  // namespace

void add_product_versions(const AnchoredKernel& kernel, Tier tier, Effort effort, Versions& versions) {
  ProductWriter writer(kernel, versions);
  if (tier == Tier::Plain) return writer.add_plain();
  if (tier == Tier::Hopper && !(versions.is_tf32() && needs_library_for_tf32(kernel.anchor())))
    return writer.add_wgmma();
  if (!kernel.anchor().is_matrix_product()) return writer.add_convolution(effort);
  tier == Tier::Mma ? writer.add_mma() : writer.add_library();
}

bool needs_library_for_tf32(const Anchor& anchor) {
  if (!anchor.is_matrix_product() || anchor.result->dtype != DType::Float32) return false;
  const Product& product = product_of(anchor);
  return product.right.strides[kColumnAxis] == 1 || mod(product.depth, kLanes) != 0 ||
         mod(anchor.result.size(kColumnAxis), kLanes) != 0;
}

}  // namespace opgraft::compiler
