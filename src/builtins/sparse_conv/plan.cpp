#include "builtins/sparse_conv/plan.hpp"

#include <fmt/format.h>

#include <algorithm>

#include <map>
#include <span>
#include <utility>

#include "builtins/expressions.hpp"
#include "builtins/sparse_conv/indexing.hpp"

namespace opgraft::builtins::sparse {
namespace {

using program::Buffer;

/// `og::sparse::Packing`, byte for byte.
struct Packing {
  std::int64_t weights_offset, factors_offset;
  std::int32_t inputs, outputs, taps, columns;
  Product layout;
  float epsilon;
  std::int32_t gain_type, statistics_type;
};

/// The output channels that one block or thread computes: as few slices as can be, and each as narrow.
int slice_columns(Product product, int outputs) {
  const int widest = product == Product::Wgmma ? 128 : product == Product::Mma ? 64 : 16;
  const auto columns = static_cast<int>(divided_up(outputs, divided_up(outputs, widest)));
  return columns <= 16 ? 16 : static_cast<int>(divided_up(columns, 32)) * 32;
}

/// Where features are.
struct Place {
  Buffer buffer;
  int first_column;
  int pitch;
};

class Planner {
 public:
  Planner(const Network& network, const std::vector<Expr>& capacities, Product best, const compiler::Options& options,
          ProgramBuilder& builder)
      : network_(network), capacities_(capacities), best_(best), options_(options), builder_(builder) {}

  program::Plan finish() && {
    add_packing();
    for (int at = 0; at < std::ssize(network_.results); ++at) {
      const Result& result = network_.results[at];
      if (result.kind == Result::Kind::Features) buffers_.emplace(result.features, Buffer{Buffer::Kind::Output, at});
    }
    for (int layer = 0; layer < std::ssize(network_.layers); ++layer) add_layer(layer);
    std::vector<program::Step> copies;
    for (int at = 0; at < std::ssize(network_.results); ++at)
      add_result(network_.results[at], {Buffer::Kind::Output, at}, copies);

    const std::string label = best_ == Product::Wgmma ? "hopper" : best_ == Product::Mma ? "mma" : "plain";
    program::Plan plan = std::move(schedule_).finish(label + (uses_tf32_ ? ", tf32" : ""), kTypicalRows);
    plan.steps.insert(plan.steps.end(), copies.begin(), copies.end());
    if (best_ != Product::Plain) plan.guard = aligned_;
    return plan;
  }

 private:
  struct Packed {
    Packing packing;
    int task;
  };

  // Constants.

  [[nodiscard]] Product product_of(const Layer& layer) const {
    if (layer.kind != Layer::Kind::Convolution) return Product::Plain;
    return product_for(network_.features[layer.input].dtype, best_);
  }

  /// The pieces of 16 bytes in a row.
  static int pieces_of(const Features& features) {
    return static_cast<int>(divided_up(features.channels * size_of(features.dtype), 16));
  }

  void add_packing() {
    std::map<DType, std::vector<int>> by_type;
    std::int64_t bytes = 0;
    const auto reserve = [&](std::int64_t more) { return std::exchange(bytes, bytes + divided_up(more, 256) * 256); };
    for (int at = 0; at < std::ssize(network_.layers); ++at) {
      const Layer& layer = network_.layers[at];
      if (!layer.weight && !layer.norm) continue;
      const Features& input = network_.features[layer.input];
      const int outputs = network_.features[layer.output].channels;
      const int taps = layer.weight ? network_.maps[layer.map].window.taps() : 0;
      const Product product = product_of(layer);
      const int columns = slice_columns(product, outputs);
      const std::int64_t column_bytes = product == Product::Plain ? std::int64_t{taps} * input.channels * 4
                                                                  : divided_up(taps * pieces_of(input), 8) * 128;
      Packing packing{0, 0, input.channels, outputs, taps, columns, product, 0, 0, 0};
      packing.weights_offset = reserve(divided_up(outputs, columns) * columns * column_bytes);
      packing.factors_offset = reserve(divided_up(outputs, 8) * 8 * 3 * 4);
      packed_.emplace(at, Packed{packing, -1});
      by_type[input.dtype].push_back(at);
    }
    constants_ = schedule_.scratch("constants", bytes);
    constexpr std::size_t kLayersPerLaunch = 24;  // their parameters must fit 4 KB
    for (const auto& [dtype, layers] : by_type) {
      for (std::size_t first = 0; first < layers.size(); first += kLayersPerLaunch) {
        const std::size_t count = std::min(kLayersPerLaunch, layers.size() - first);
        add_pack(dtype, std::span(layers).subspan(first, count), count == 1 ? 1 : kLayersPerLaunch);
      }
    }
  }

  /// `places` is one of few numbers, so that models share the kernel.
  void add_pack(DType dtype, std::span<const int> layers, std::size_t places) {
    Parameters p;
    const std::string to = p.address(constants_);
    std::string choice;
    std::int64_t most = 0;
    for (std::size_t place = 0; place < places; ++place) {
      const int at = layers[std::min(place, layers.size() - 1)];
      const Layer& layer = network_.layers[at];
      Packing packing = packed_.at(at).packing;
      std::vector<std::string> fields{p.address(layer.weight), p.address(layer.bias)};
      for (int k = 0; k < 4; ++k)
        fields.push_back(p.address(layer.norm ? std::optional(layer.norm->parameters[k].buffer) : std::nullopt));
      if (layer.norm) {
        packing.epsilon = layer.norm->epsilon;
        packing.gain_type = static_cast<int>(layer.norm->parameters[0].dtype);
        packing.statistics_type = static_cast<int>(layer.norm->parameters[2].dtype);
      }
      fields.push_back(p.literal("Packing", packing));
      if (place + 1 < places) choice += fmt::format("\n      blockIdx.y == {} ? ", place);
      choice += fmt::format("Constants<{}>{{{}}}{}", device_type(dtype), fmt::join(fields, ", "),
                            place + 1 < places ? " : " : "");
      most = std::max(most, packing.factors_offset - packing.weights_offset);
    }
    const Expr blocks = min(divided_up(most + 1, 16 * kThreads), ceil_div(multiprocessors() * 16, std::ssize(layers)));
    const int task =
        schedule_.add(Role::Helper, {}, "constants",
                      {"sparse_pack", {"pack"}, call("pack", {to, choice}), blocks, std::ssize(layers)}, p);
    for (const int at : layers) packed_.at(at).task = task;
  }

  // Features.

  Place place_of(int at) {
    const Features& features = network_.features[at];
    if (features.whole >= 0) {
      Place place = place_of(features.whole);
      place.first_column += features.first_column;
      return place;
    }
    if (!buffers_.contains(at)) {
      const Expr bytes = capacities_[features.level] * (features.channels * size_of(features.dtype));
      buffers_.emplace(at, features.input ? *features.input : schedule_.scratch("features", bytes));
    }
    const Buffer buffer = buffers_.at(at);
    if (features.channels * size_of(features.dtype) % 16 == 0) aligned_ = min(aligned_, is_aligned(buffer, 16));
    return {buffer, 0, features.channels};
  }

  static std::string matrix(const std::optional<Place>& place, Parameters& p) {
    const std::string buffer = p.address(place ? std::optional(place->buffer) : std::nullopt);
    const std::string first_column = p.integer(place ? place->first_column : 0);
    return fmt::format("{{{}, {}, {}}}", buffer, first_column, p.integer(place ? place->pitch : 0));
  }

  /// Whether a layer may write its output over its residual, which saves memory and cache.
  [[nodiscard]] bool may_overwrite_residual(int at) const {
    const Layer& layer = network_.layers[at];
    const auto is_private = [&](int features) {
      const Features& own = network_.features[features];
      return !own.input && !own.is_output && own.whole < 0 &&
             std::ranges::count(network_.features, features, &Features::whole) == 0;
    };
    const auto reads_residual = [&](const Layer& other) {
      return other.input == layer.residual || other.residual == layer.residual;
    };
    return layer.residual >= 0 && layer.residual != layer.input && is_private(layer.residual) &&
           is_private(layer.output) &&
           std::none_of(network_.layers.begin() + at + 1, network_.layers.end(), reads_residual) &&
           std::ranges::count(network_.results, layer.residual, &Result::features) == 0;
  }

  std::string epilogue(int at, Parameters& p) {
    const Layer& layer = network_.layers[at];
    if (may_overwrite_residual(at)) buffers_.emplace(layer.output, place_of(layer.residual).buffer);
    const Features& output = network_.features[layer.output];
    const bool is_packed = packed_.contains(at);
    const std::array fields{p.address(indexing_.level(output.level).buffer),
                            p.address(is_packed ? std::optional(constants_) : std::nullopt),
                            p.integer(is_packed ? packed_.at(at).packing.factors_offset : 0, 8),
                            matrix(layer.residual >= 0 ? std::optional(place_of(layer.residual)) : std::nullopt, p),
                            matrix(place_of(layer.output), p),
                            p.integer(output.channels),
                            p.literal("Activation", layer.activation)};
    return fmt::format("{{{}}}", fmt::join(fields, ", "));
  }

  /// The layer's input in whole pieces, as tensor-core kernels read it.
  Place in_pieces(const Layer& layer, Waits& waits) {
    const Features& input = network_.features[layer.input];
    if (input.channels * size_of(input.dtype) % 16 == 0) return place_of(layer.input);
    const Expr& rows = capacities_[input.level];
    const int pieces = pieces_of(input);
    const Place wide{schedule_.scratch("widened features", rows * (pieces * 16)), 0,
                     pieces * 16 / size_of(input.dtype)};
    Parameters p;
    const std::string text = call(fmt::format("widen_rows<{}>", device_type(input.dtype)),
                                  {p.address(indexing_.level(input.level).buffer), matrix(place_of(layer.input), p),
                                   p.integer(input.channels), matrix(wide, p)});
    const int ready = input.last_writer >= 0 ? layer_tasks_[input.last_writer] : indexing_.level(input.level).cleared;
    waits.push_back({schedule_.add(Role::Helper, {{ready}}, layer.name + ", widen",
                                   row_kernel("widen_rows", text, blocks_for(rows), pieces), p)});
    return wide;
  }

  static Kernel row_kernel(const std::string& name, const std::string& text, const Expr& blocks,
                           const Expr& slices = 1) {
    return {"sparse_" + name, {"level", "epilogue", "layers"}, text, blocks, slices};
  }

  void add_layer(int at) {
    const Layer& layer = network_.layers[at];
    const Features& output = network_.features[layer.output];
    const std::string type = device_type(output.dtype);
    const Expr& rows = capacities_[output.level];
    const Product product = product_of(layer);
    Waits waits{{layer.map >= 0 ? indexing_.map(layer.map).filled : indexing_.level(output.level).listed}};
    if (packed_.contains(at)) waits.push_back({packed_.at(at).task, product == Product::Wgmma ? 2 : 1});

    Parameters p;
    const std::string input = matrix(product == Product::Plain ? place_of(layer.input) : in_pieces(layer, waits), p);
    const std::string rest = epilogue(at, p);
    const std::string map = layer.map >= 0 ? p.address(indexing_.map(layer.map).buffer) : "";
    const Expr run_blocks = blocks_for(rows * divided_up(output.channels, 8), 8);
    Kernel kernel;
    if (layer.kind == Layer::Kind::Pointwise) {
      kernel = row_kernel("pointwise", call(fmt::format("pointwise<{}>", type), {input, rest}), run_blocks);
    } else if (layer.kind == Layer::Kind::MaxPool) {
      const int taps = network_.maps[layer.map].window.taps();
      kernel = row_kernel("max_pool",
                          call(fmt::format("max_pool<{}>", type),
                               {input, map, p.integer(taps), p.integer(layer.from_zero ? 1 : 0), rest}),
                          run_blocks);
    } else {
      const Packing& packing = packed_.at(at).packing;
      const std::string weights = p.integer(packing.weights_offset, 8);
      if (product == Product::Plain) {
        const std::string text = call(fmt::format("convolve_plain<{}>", type),
                                      {input, p.integer(packing.inputs), map, p.integer(packing.taps), weights, rest});
        kernel = row_kernel("conv_plain", text, blocks_for(rows, 8), divided_up(packing.outputs, packing.columns));
      } else if (product == Product::Mma) {
        kernel = mma_kernel(network_.features[layer.input], packing, rows, {input, map, weights, rest});
      } else {
        const bool map_is_old =
            std::ranges::find(network_.layers, layer.map, &Layer::map) - network_.layers.begin() < at;
        kernel = wgmma_kernel(network_.features[layer.input], packing, rows,
                              {input, map, weights, rest, p.integer(map_is_old ? 1 : 0)});
      }
    }
    uses_tf32_ = uses_tf32_ || (product != Product::Plain && rounds_to_tf32(output));
    layer_tasks_.push_back(schedule_.add(Role::Layer, waits, layer.name, kernel, p));
  }

  [[nodiscard]] bool rounds_to_tf32(const Features& input) const {
    return options_.tf32 && input.dtype == DType::Float32;
  }

  static std::string shape_of(const Features& input, const Packing& packing) {
    return fmt::format("Shape<{}, {}, {}, {}, {}>", device_type(input.dtype), packing.inputs, packing.outputs,
                       packing.taps, packing.columns);
  }

  [[nodiscard]] Kernel mma_kernel(const Features& input, const Packing& packing, const Expr& rows,
                                  std::initializer_list<std::string> arguments) const {
    const int tiles = packing.columns <= 16 ? 1 : 2;
    return {
        .entry = "sparse_conv_mma",
        .headers = {"level", "epilogue", "product", "warp_product"},
        .call = call(fmt::format("convolve_mma<{}, {}, {}>", shape_of(input, packing), tiles, rounds_to_tf32(input)),
                     arguments),
        .blocks = max(min(ceil_div(rows, tiles * kGroupRows), multiprocessors() * 16), 1),
        .slices = divided_up(packing.outputs, packing.columns),
        .threads = 128,
        .instructions = {"mma.cuh"},
        // The emulator's stand-ins are slow, so they run only when they are asked for.
        .targets = {.architecture = 80, .emulator = !options_.plan.empty()}};
  }

  /// As many warpgroups as have registers for their sums. The fewest have enough to take two steps at a time.
  static Kernel wgmma_kernel(const Features& input, const Packing& packing, const Expr& rows,
                             std::initializer_list<std::string> arguments) {
    constexpr int kMostResidentBytes = 64 << 10, kRingStages = 6, kMostCopiedTaps = 32;
    const int step_bytes = packing.columns * 128;
    const auto steps = static_cast<int>(divided_up(packing.taps * pieces_of(input), 8));
    const bool is_resident = steps <= kRingStages || steps * step_bytes < kMostResidentBytes;
    const int stages = is_resident ? steps : kRingStages;
    const int groups = packing.columns > 64                   ? 3
                       : packing.columns > 32 || !is_resident ? 4
                       : packing.columns > 16                 ? 5
                                                              : 7;
    const int batch = groups == 3 ? 2 : 1;
    const int tile_map_bytes = packing.taps <= kMostCopiedTaps ? packing.taps * 64 : 16;
    const std::int64_t slices = divided_up(packing.outputs, packing.columns);
    return {.entry = "sparse_conv_wgmma",
            .headers = {"level", "epilogue", "product", "group_product"},
            .call = call(fmt::format("convolve_wgmma<{}, {}, {}, {}>", shape_of(input, packing), groups, stages, batch),
                         arguments),
            .blocks = max(min(ceil_div(rows, kGroupRows), floor_div(multiprocessors(), slices)), 1),
            .slices = slices,
            .threads = (groups + (is_resident ? 0 : 1)) * 128,
            .shared_bytes = stages * (step_bytes + 16) + groups * 4 * tile_map_bytes,
            .instructions = {"mma.cuh", "hopper.cuh"},
            .targets = {.architecture = 90, .specific = true, .emulator = false},
            .is_persistent = true};
  }

  // Outputs.

  void add_result(const Result& result, const Buffer& output, std::vector<program::Step>& copies) {
    if (result.kind == Result::Kind::Features) return;
    const Level& level = network_.levels[result.level];
    const Indexing::LevelMemory& memory = indexing_.level(result.level);
    const Expr& rows = capacities_[result.level];
    const bool is_count = result.kind == Result::Kind::Count;
    Parameters p;
    if (result.kind == Result::Kind::Dense) {
      const Features& input = network_.features[result.features];
      const int fault = builder_.fault(
          fmt::format("{} met a batch index of {} or more. Raise its batch_size", result.node, result.batch_size));
      const std::string text =
          call(fmt::format("to_dense<{}>", device_type(input.dtype)),
               {p.address(memory.buffer), matrix(place_of(result.features), p), p.integer(input.channels),
                p.integer(result.batch_size), p.address(output), p.fault(fault)});
      const Expr cells = Expr(result.batch_size) * level.grid[0] * level.grid[1] * level.grid[2];
      schedule_.add(Role::Layer, {{memory.indexed}}, result.name,
                    row_kernel("to_dense", text, blocks_for(cells, 8), divided_up(input.channels, 32)), p);
    } else if (!is_count && level.parent < 0) {
      copies.push_back(
          {result.name, 1,
           program::Copy{output, level.coordinates.buffer, rows * (4 * size_of(level.coordinates.dtype))}});
    } else {
      indexing_.publish(result, output);
    }
  }

  const Network& network_;
  const std::vector<Expr>& capacities_;
  Product best_;
  const compiler::Options& options_;
  ProgramBuilder& builder_;

  Schedule schedule_{builder_};
  Indexing indexing_{network_, capacities_, schedule_, builder_};
  Buffer constants_{};
  std::map<int, Packed> packed_;   ///< by layer
  std::map<int, Buffer> buffers_;  ///< by features
  std::vector<int> layer_tasks_;
  Expr aligned_ = 1;
  bool uses_tf32_ = false;
};

}  // namespace

Product product_for(DType dtype, Product best) { return dtype == DType::Float32 ? std::min(best, Product::Mma) : best; }

program::Plan plan_for(const Network& network, const std::vector<Expr>& capacities, Product best,
                       const compiler::Options& options, ProgramBuilder& builder) {
  return Planner(network, capacities, best, options, builder).finish();
}

}  // namespace opgraft::builtins::sparse
