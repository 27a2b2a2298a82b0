#include "builtins/sparse_conv/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>
#include <span>
#include <utility>

#include "builtins/expressions.hpp"
#include "builtins/sparse_conv/schedule.hpp"
#include "opgraft/error.hpp"

namespace opgraft::builtins::sparse {
namespace {

using program::Buffer;
using Role = Task::Role;
using Waits = std::vector<Task::Wait>;

// As in the device headers.
constexpr int kThreads = 256;
constexpr int kGroupRows = 64;
constexpr int kCubeSlots = 64;
constexpr int kKeyBits = 63;

/// `og::sparse::Grid`, byte for byte.
struct Grid {
  Triple size, bits;
  std::array<std::uint32_t, 4> cube_stride;
};

/// `og::sparse::Packing`, byte for byte.
struct Packing {
  std::int64_t weights_offset, factors_offset;
  std::int32_t inputs, outputs, taps, columns;
  Product layout;
  float epsilon;
  std::int32_t gain_type, statistics_type;
};

int tuned(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : fallback;
}

constexpr std::int64_t divided_up(std::int64_t size, std::int64_t unit) { return (size + unit - 1) / unit; }

Grid grid_of(const Triple& size) {
  Grid grid{size, {}, {}};
  std::array<int, 3> axes{2, 1, 0};
  // Neighbouring cubes then make the most compact stretches of rows.
  std::ranges::stable_sort(axes, {}, [&](int axis) { return size[axis]; });
  std::int64_t cubes = 1;
  for (const int axis : axes) {
    grid.bits[axis] = std::max<int>(2, std::bit_width(static_cast<unsigned>(size[axis] - 1)));
    grid.cube_stride[axis + 1] = static_cast<std::uint32_t>(cubes);
    cubes = std::min(cubes * divided_up(size[axis], 16), kMaxRows);
  }
  grid.cube_stride[0] = cubes < kMaxRows ? static_cast<std::uint32_t>(cubes) : 0;
  return grid;
}

/// The largest batch index that fits in the keys of every level.
std::int64_t last_batch(const Network& network) {
  int spare = 30;
  for (const Level& level : network.levels) {
    const Triple bits = grid_of(level.grid).bits;
    spare = std::min(spare, kKeyBits - bits[0] - bits[1] - bits[2]);
    if (spare < 0) {
      throw Error(fmt::format("the grid [{}] of {} is too large: its axes must fit {} bits together",
                              fmt::join(level.grid, ", "), level.node, kKeyBits));
    }
  }
  return (std::int64_t{1} << spare) - 1;
}

/// The output channels that one block or thread computes: as few slices as can be, and each as narrow.
int slice_columns(Product product, int outputs) {
  const int widest = product == Product::Wgmma ? tuned("OG_WIDEST", 128) : product == Product::Mma ? 64 : 16;
  const auto columns = static_cast<int>(divided_up(outputs, divided_up(outputs, widest)));
  return columns <= 16 ? 16 : static_cast<int>(divided_up(columns, 32)) * 32;
}

/// Enough for `items` threads, up to a few on each multiprocessor.
Expr blocks_for(const Expr& items, int per_multiprocessor = 4) {
  return max(min(ceil_div(items, kThreads), multiprocessors() * per_multiprocessor), 1);
}

struct Kernel {
  std::string entry;
  std::vector<std::string> headers;  ///< of kernels/sparse_conv
  std::string call;
  Expr blocks;
  Expr slices = 1;
  int threads = kThreads;
  int shared_bytes = 0;
  Product product = Product::Plain;
};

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
    for (int level = 0; level < std::ssize(network_.levels); ++level) add_level(level);
    for (const Map& map : network_.maps) add_map(map);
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
  struct LevelMemory {
    Buffer buffer;
    int cleared, listed, indexed;  ///< the tasks after which its header, its rows and its table can be read
  };
  struct MapMemory {
    Buffer buffer;
    int filled;
  };
  struct Packed {
    Packing packing;
    int task;
  };

  program::Step step(const std::string& label, const Kernel& kernel, const Parameters& parameters) {
    std::vector<std::string> headers{"scalar.cuh", "memory.cuh", "overlap.cuh"};
    program::Targets targets;
    std::string body = fmt::format("  enter_stage(leads);\n  {};\n  leave_stage(leads);\n", kernel.call);
    if (kernel.product == Product::Mma) {
      headers.emplace_back("mma.cuh");
      // The emulator's stand-ins are slow, so they run only when they are asked for.
      targets = {.architecture = 80, .emulator = !options_.plan.empty()};
    } else if (kernel.product == Product::Wgmma) {
      headers.emplace_back("hopper.cuh");
      targets = {.architecture = 90, .specific = true, .emulator = false};
      body = fmt::format("  {};\n", kernel.call);
    }
    headers.emplace_back("sparse_conv/common.cuh");
    for (const std::string& header : kernel.headers) headers.push_back(fmt::format("sparse_conv/{}.cuh", header));
    const std::string text = fmt::format(
        "using namespace og::sparse;\nextern \"C\" __global__ void __launch_bounds__({}{}) {}({}int leads) {{\n{}}}\n",
        kernel.threads, kernel.product == Product::Wgmma ? ", 1" : "", kernel.entry, parameters.declaration(), body);
    return {label, 1,
            program::Launch{.module = builder_.module(headers, text, targets),
                            .entry = kernel.entry,
                            .grid = {kernel.blocks, kernel.slices, 1},
                            .block = {kernel.threads, 1, 1},
                            .shared_bytes = kernel.shared_bytes,
                            .arguments = parameters.arguments()}};
  }

  int add(Role role, Waits waits, const std::string& label, const Kernel& kernel, const Parameters& parameters) {
    return schedule_.add({role, std::move(waits), {step(label, kernel, parameters)}});
  }

  // Levels. Braces, unlike a call's parentheses, evaluate in order, so equal kernels get equal source.

  static std::string call(const std::string& function, std::initializer_list<std::string> arguments) {
    return fmt::format("{}({})", function, fmt::join(arguments, ", "));
  }

  static Kernel index_kernel(const std::string& function, std::initializer_list<std::string> arguments,
                             const Expr& items) {
    return {"sparse_" + function.substr(0, function.find('<')),
            {"level", "index"},
            call(function, arguments),
            blocks_for(items)};
  }

  int fault_when_full(const Level& level) {
    const std::string room = level.capacity ? fmt::format("its capacity of {}", *level.capacity) : "it has room for";
    return builder_.fault(
        fmt::format("{} made more rows than {}. Build the model with a larger capacity", level.node, room));
  }

  void add_level(int at) {
    const Level& level = network_.levels[at];
    const Expr& capacity = capacities_[at];
    const std::string name = fmt::format("level {}", at);
    const bool is_given = level.parent < 0;
    // At worst each site has a brick of its own, and the table is then two thirds full.
    const Expr slots = round_up(capacity + floor_div(capacity, 2) + 1, kCubeSlots);
    const Buffer buffer = schedule_.scratch(name, (round_up(capacity, 4) + slots) * 20 + 256);
    const LevelMemory* parent = is_given ? nullptr : &levels_[level.parent];
    LevelMemory memory{buffer, -1, -1, -1};

    Parameters p;
    Kernel kernel = index_kernel(
        "clear",
        {p.address(buffer), p.literal("Grid", grid_of(level.grid)), p.integer(capacity), p.integer(slots),
         p.integer(static_cast<int>(level.order)), p.address(parent ? std::optional(parent->buffer) : std::nullopt)},
        floor_div(slots, 4));
    // Only given sites add to the number of batch entries.
    const Waits batches_known =
        parent ? Waits{{network_.levels[level.parent].parent < 0 ? parent->listed : parent->cleared}} : Waits{};
    memory.cleared = add(Role::Helper, batches_known, name + ", clear", kernel, p);

    const int full = fault_when_full(level);
    Waits waits{{memory.cleared}};
    p = {};
    if (parent) {
      waits.push_back({parent->listed});
      kernel = index_kernel(
          "derive", {p.address(buffer), p.address(parent->buffer), p.literal("Window", level.window), p.fault(full)},
          capacities_[level.parent]);
    } else {
      const std::int64_t last = last_batch(network_);
      const int large = builder_.fault(
          fmt::format("{} met a batch index above {}, which is the most for grids of this size", level.node, last));
      kernel = index_kernel(
          fmt::format("insert<{}>", device_type(level.coordinates.dtype)),
          {p.address(buffer), p.address(level.coordinates.buffer), p.integer(last), p.fault(large), p.fault(full)},
          capacity);
    }
    const int inserted = add(Role::Helper, waits, name + ", insert", kernel, p);

    const bool is_sorted = !is_given && level.order != Level::Order::Any;
    const auto keys = is_sorted ? std::optional(schedule_.scratch(name + " keys", capacity * 16)) : std::nullopt;
    p = {};
    kernel = index_kernel("rank", {p.address(buffer), p.address(keys), p.fault(full)}, slots);
    kernel.blocks = blocks_for(slots, 8);
    memory.indexed = add(Role::Helper, {{inserted}}, name + ", rank", kernel, p);

    if (is_given) {
      p = {};
      kernel = index_kernel("place_given", {p.address(buffer)}, capacity);
      memory.indexed = add(Role::Helper, {{memory.indexed}}, name + ", place", kernel, p);
    } else if (keys) {
      memory.indexed = add_sort(name, memory, *keys, capacity);
    }
    memory.listed = is_given ? inserted : memory.indexed;
    levels_.push_back(memory);
  }

  int add_sort(const std::string& name, const LevelMemory& memory, const Buffer& keys, const Expr& capacity) {
    Task task{Role::Series, {{memory.indexed}}, {}};
    Expr passes = 0;
    for (std::int64_t pass = 0, run = 1; run < kMaxRows; ++pass, run *= 8) {
      Parameters p;
      const Kernel kernel =
          index_kernel("sort", {p.address(memory.buffer), p.address(keys), p.integer(pass)}, capacity);
      program::Step& added = task.steps.emplace_back(step(name + ", sort", kernel, p));
      added.when = less(run, capacity);
      passes = passes + added.when;
    }
    Parameters p;
    const Kernel kernel =
        index_kernel("place_sorted", {p.address(memory.buffer), p.address(keys), p.integer(passes)}, capacity);
    task.steps.push_back(step(name + ", place", kernel, p));
    return schedule_.add(task);
  }

  void add_map(const Map& map) {
    const Window& window = map.window;
    const bool is_cube =
        window.kernel == Triple{3, 3, 3} && window.dilation == Triple{1, 1, 1} && window.output_is_fine == 0;
    const std::string function = is_cube ? "map_cube" : "map_any";
    const std::string name = fmt::format("map {}", maps_.size());
    const Expr rows = round_up(capacities_[map.output], kGroupRows);
    const Buffer buffer = schedule_.scratch(name, rows * (window.taps() * 4));
    const LevelMemory &output = levels_[map.output], &input = levels_[map.input];
    Parameters p;
    const Kernel kernel{"sparse_" + function,
                        {"level", "maps"},
                        call(function, {p.address(buffer), p.address(output.buffer), p.address(input.buffer),
                                        p.literal("Window", window)}),
                        blocks_for(rows)};
    maps_.push_back({buffer, add(Role::Helper, {{output.listed}, {input.indexed}}, name, kernel, p)});
  }

  // Constants.

  [[nodiscard]] Product product_of(const Layer& layer) const {
    if (layer.kind != Layer::Kind::Convolution) return Product::Plain;
    const Product product = product_for(network_.features[layer.input].dtype, best_, options_);
    const bool is_narrow = network_.features[layer.output].channels <= tuned("OG_NARROW", 0);
    return product == Product::Wgmma && is_narrow ? Product::Mma : product;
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
      for (int k = 0; k < 4; ++k) {
        if (layer.norm) fields.push_back(p.address(layer.norm->parameters[k].buffer));
        if (!layer.norm) fields.push_back(p.address(std::nullopt));
      }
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
    const Expr blocks = min(blocks_for(most / 64), ceil_div(multiprocessors() * 8, std::ssize(layers)));
    const int task = add(Role::Helper, {}, "constants",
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
    const std::array fields{p.address(levels_[output.level].buffer),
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
                                  {p.address(levels_[input.level].buffer), matrix(place_of(layer.input), p),
                                   p.integer(input.channels), matrix(wide, p)});
    const int ready = input.last_writer >= 0 ? layer_tasks_[input.last_writer] : levels_[input.level].cleared;
    waits.push_back({add(Role::Helper, {{ready}}, layer.name + ", widen",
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
    Waits waits{{layer.map >= 0 ? maps_[layer.map].filled : levels_[output.level].listed}};
    if (packed_.contains(at)) waits.push_back({packed_.at(at).task, product == Product::Wgmma ? 2 : 1});

    Parameters p;
    const std::string input = matrix(product == Product::Plain ? place_of(layer.input) : in_pieces(layer, waits), p);
    const std::string rest = epilogue(at, p);
    const std::string map = layer.map >= 0 ? p.address(maps_[layer.map].buffer) : "";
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
      } else {
        kernel = tensor_kernel(network_.features[layer.input], packing, rows, call("", {input, map, weights, rest}));
      }
    }
    uses_tf32_ = uses_tf32_ || (product != Product::Plain && output.dtype == DType::Float32);
    layer_tasks_.push_back(add(Role::Layer, waits, layer.name, kernel, p));
  }

  static Kernel tensor_kernel(const Features& input, const Packing& packing, const Expr& rows,
                              const std::string& arguments) {
    const std::string shape = fmt::format("Shape<{}, {}, {}, {}, {}>", device_type(input.dtype), packing.inputs,
                                          packing.outputs, packing.taps, packing.columns);
    Kernel kernel{.headers = {"level", "epilogue", "product"},
                  .slices = divided_up(packing.outputs, packing.columns),
                  .product = packing.layout};
    const int swap = tuned("OG_SWAP", 1);
    if (packing.layout == Product::Mma) {
      const int tiles = tuned("OG_TILES", packing.columns <= 16 ? 1 : 2);
      kernel.entry = "sparse_conv_mma";
      kernel.headers.emplace_back("warp_product");
      kernel.call = fmt::format("convolve_mma<{}, {}, {}, {}>{}", shape, tiles,
                                tuned("OG_MMA_AHEAD", tiles == 1 ? 2 : 1), swap, arguments);
      kernel.threads = 128;
      kernel.blocks = max(min(ceil_div(rows, tiles * kGroupRows), multiprocessors() * 16), 1);
      return kernel;
    }
    const int width = packing.columns <= 32 ? 0 : packing.columns <= 64 ? 1 : 2;
    const int groups = tuned(std::array{"OG_G0", "OG_G1", "OG_G2"}[width], std::array{5, 4, 3}[width]);
    const int ahead = tuned(std::array{"OG_A0", "OG_A1", "OG_A2"}[width], 2);
    const int step_bytes = packing.columns * 128;
    const auto steps = static_cast<int>(divided_up(packing.taps * pieces_of(input), 8));
    const int stages = steps * step_bytes < 64 << 10 ? steps : std::min(steps, tuned("OG_STAGES", 6));
    kernel.entry = "sparse_conv_wgmma";
    kernel.headers.emplace_back("group_product");
    kernel.call = fmt::format("convolve_wgmma<{}, {}, {}, {}, {}, {}>{}", shape, groups, stages, ahead, swap,
                              ahead > 1 ? tuned("OG_OVERLAP", 0) : 0, arguments);
    kernel.threads = groups * 128;
    kernel.shared_bytes = stages * (step_bytes + 16);
    kernel.blocks = max(min(ceil_div(rows, kGroupRows), floor_div(multiprocessors(), kernel.slices)), 1);
    return kernel;
  }

  // Outputs.

  void add_result(const Result& result, const Buffer& output, std::vector<program::Step>& copies) {
    if (result.kind == Result::Kind::Features) return;
    const Level& level = network_.levels[result.level];
    const LevelMemory& memory = levels_[result.level];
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
      add(Role::Layer, {{memory.indexed}}, result.name,
          row_kernel("to_dense", text, blocks_for(cells, 8), divided_up(input.channels, 32)), p);
    } else if (!is_count && level.parent < 0) {
      copies.push_back(
          {result.name, 1,
           program::Copy{output, level.coordinates.buffer, rows * (4 * size_of(level.coordinates.dtype))}});
    } else {
      const Kernel kernel =
          index_kernel(fmt::format("publish<{}>", device_type(level.coordinates.dtype)),
                       {p.address(memory.buffer), p.address(is_count ? std::nullopt : std::optional(output)),
                        p.address(is_count ? std::optional(output) : std::nullopt)},
                       is_count ? Expr(1) : rows);
      add(Role::Helper, {{memory.listed}}, result.name, kernel, p);
    }
  }

  const Network& network_;
  const std::vector<Expr>& capacities_;
  Product best_;
  const compiler::Options& options_;
  ProgramBuilder& builder_;

  Schedule schedule_;
  std::vector<LevelMemory> levels_;
  std::vector<MapMemory> maps_;
  Buffer constants_{};
  std::map<int, Packed> packed_;   ///< by layer
  std::map<int, Buffer> buffers_;  ///< by features
  std::vector<int> layer_tasks_;
  Expr aligned_ = 1;
  bool uses_tf32_ = false;
};

}  // namespace

Product product_for(DType dtype, Product best, const compiler::Options& options) {
  if (dtype != DType::Float32) return best;
  return options.tf32 ? std::min(best, Product::Mma) : Product::Plain;
}

program::Plan plan_for(const Network& network, const std::vector<Expr>& capacities, Product best,
                       const compiler::Options& options, ProgramBuilder& builder) {
  return Planner(network, capacities, best, options, builder).finish();
}

}  // namespace opgraft::builtins::sparse
