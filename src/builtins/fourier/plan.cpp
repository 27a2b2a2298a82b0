// The stages of a Fourier transform. Its length may be known only at the call, so each stage says when it runs.
#include <fmt/core.h>

#include <array>

#include "builtins/expressions.hpp"
#include "builtins/fourier/transform.hpp"

namespace opgraft::builtins::fourier {
namespace {

using program::Buffer;
using program::Integer;

// As in ends.cuh and short.cuh.
enum class End : std::uint8_t { Tensor, Chirped, Scratch, Filtered };
constexpr int kOriginBytes = 32;

constexpr int kThreads = 256;
constexpr int kMostSequences = 128;
/// Of the sequences in a block. With their copy and their roots they stay within the 64 KB of sm_75.
constexpr int kBlockBytes = 16 << 10;
/// The same where a row takes several stages. They then cover 64 neighbouring bytes at least.
constexpr int kLongBlockBytes = 32 << 10;
constexpr int kMostRadixBits = 9;
constexpr int kMostStages = 4;
/// A multiple of every length of up to 2,048 that has no prime factor above 7.
constexpr std::int64_t kSmooth = std::int64_t{2048} * 729 * 625 * 343;

constexpr const char* kKernel = R"(
struct Config {{
  using Element = {};
  using Real = {};
  static constexpr int kComponents = {}, kLength = {};
  static constexpr bool kIsInverse = {}, kIsOneSided = {}, kIsFramed = {}, kHasWindow = {};
}};
using Complex = og::fourier::Complex<Config::Real>;

extern "C" __global__ void __launch_bounds__({}) fourier_{}_stage(
    const Config::Element* signal, const Config::Element* window, Config::Element* result, og::uint64 outer,
    og::uint64 inner, og::uint64 given, og::uint64 hop, unsigned length, const Complex* from, Complex* to,
    unsigned source, unsigned sink, unsigned size, unsigned done, unsigned radix, unsigned count, unsigned has_filter) {{
  using og::fourier::End;
  og::fourier::{}_stage<Config>({{signal, window, result, outer, inner, given, hop, length}},
      {{from, to, End(source), End(sink), size, done, radix, count, has_filter != 0}});
}}
)";

struct Stage {
  Expr source, sink, size, done, radix, has_filter = 0;
  std::optional<Buffer> from{}, to{};
};

Expr code(End end) { return static_cast<int>(end); }

program::Argument or_null(const std::optional<Buffer>& buffer) {
  return buffer ? program::Argument(*buffer) : null_pointer();
}

/// The least that is at least `size`, and at most 2 * kLongest.
Expr power_of_two(const Expr& size) {
  Expr power = 1;
  for (std::int64_t step = 1; step <= kLongest; step *= 2) power = power + (less(step, size) * step);
  return power;
}

/// For a power of two: the radix of all its stages but the last, which are as few and as equal as they can be.
Expr radix_of(const Expr& size) {
  Expr radix = 0;
  for (int bits = 1; (std::int64_t{1} << bits) <= 2 * kLongest; ++bits) {
    const int stages = (bits + kMostRadixBits - 1) / kMostRadixBits;
    radix = radix + (equal(size, std::int64_t{1} << bits) * (1 << (bits + stages - 1) / stages));
  }
  return radix;
}

class Planner {
 public:
  Planner(const Transform& transform, ProgramBuilder& builder)
      : transform_(transform),
        complex_bytes_(2 * size_of(compiler::compute_type(transform.dtype))),
        points_(kBlockBytes / complex_bytes_),
        rows_(transform.outer * transform.inner) {
    const Expr::Node& length = transform.length.node();
    if (length.op == Expr::Op::Constant && length.first > 0 && length.first <= points_ && kSmooth % length.first == 0)
      fixed_length_ = length.first;
    const auto module = [&](const std::string& kind, const std::string& bounds) {
      return builder.module(
          {fmt::format("fourier/{}.cuh", kind)},
          fmt::format(kKernel, type_name(transform.dtype), type_name(compiler::compute_type(transform.dtype)),
                      transform.components, fixed_length_, transform.is_inverse, transform.is_one_sided,
                      transform.is_framed, transform.window.has_value(), bounds, kind, kind));
    };
    short_module_ = module("short", std::to_string(kThreads));
    if (fixed_length_ == 0) long_module_ = module("long", fmt::format("{}, 2", long_points() / 8));
  }

  program::Plan run() && {
    const Expr length = max(transform_.length, 1);
    const Expr is_short = fixed_length_ > 0 ? 1 : at_most(length, points_) * divides(length, kSmooth);
    add_short("Fourier transform", is_short, {code(End::Tensor), code(End::Tensor), length, 1, min(length, points_)});
    if (fixed_length_ == 0) add_staged(length, negation(is_short) * less(0, rows_));
    return std::move(plan_).finish("plain");
  }

 private:
  void add_staged(const Expr& length, const Expr& is_long) {
    const Expr is_chirped = negation(equal(power_of_two(length), length));
    const Expr size = select(is_chirped, power_of_two(2 * length - 1), length);
    const Expr bytes = is_long * (rows_ + is_chirped) * size * complex_bytes_;
    const Expr is_staged = less(points_, size);
    const Buffer spectra = plan_.scratch("spectra", is_chirped * bytes);
    const std::array between{plan_.scratch("odd stages", is_staged * bytes),
                             plan_.scratch("even stages", less(1 << 2 * kMostRadixBits, size) * bytes)};
    const Expr widest = max(radix_of(size), 1);
    const auto add_stages = [&](const char* label, const Expr& when, const Stage& ends) {
      add_short(label, when * negation(is_staged),
                {ends.source, ends.sink, size, 1, min(size, points_), ends.has_filter, ends.from, ends.to});
      Expr done = 1;
      for (std::size_t at = 0; at < kMostStages; ++at, done = done * widest) {
        const Expr runs = when * is_staged * less(done, size);
        const Expr is_last = at_most(size, widest * done);
        Stage stage{at == 0 ? ends.source : code(End::Scratch),
                    ends.sink,
                    size,
                    done,
                    max(min(widest, floor_div(size, done)), 1),
                    ends.has_filter,
                    at == 0 ? ends.from : between.at((at + 1) % 2),
                    ends.to};
        add_long(label, runs * is_last, stage);
        stage.sink = code(End::Scratch);
        stage.to = between.at(at % 2);
        add_long(label, runs * negation(is_last), stage);
      }
    };
    add_stages("Fourier stage", is_long,
               {.source = select(is_chirped, code(End::Chirped), code(End::Tensor)),
                .sink = select(is_chirped, code(End::Scratch), code(End::Tensor)),
                .has_filter = is_chirped,
                .to = spectra});
    add_stages("Fourier stage, back from the chirp's spectrum", is_long * is_chirped,
               {.source = code(End::Filtered), .sink = code(End::Chirped), .from = spectra});
  }

  [[nodiscard]] std::int64_t long_points() const { return kLongBlockBytes / complex_bytes_; }

  void add_short(const std::string& label, const Expr& when, const Stage& stage) {
    // The kernel takes a real signal's samples in pairs where it knows the length.
    const bool is_paired = fixed_length_ > 0 && fixed_length_ % 2 == 0 && transform_.components == 1;
    const Expr points = is_paired ? Expr(fixed_length_ / 2) : stage.radix;
    const Expr count = max(min(floor_div(points_, points), kMostSequences), 1);
    plan_.then({label, when * less(0, transform_.length),
                program::Launch{
                    .module = short_module_,
                    .entry = "fourier_short_stage",
                    .grid = {ceil_div(rows_ + stage.has_filter, count), 1, 1},
                    .block = {kThreads, 1, 1},
                    .shared_bytes = count * kOriginBytes + (stage.radix + 2 * count * (points + 1)) * complex_bytes_,
                    .arguments = arguments_of(stage, count)}});
  }

  void add_long(const std::string& label, const Expr& when, const Stage& stage) {
    const Expr count = floor_div(long_points(), stage.radix);
    plan_.then({label, when,
                program::Launch{.module = long_module_,
                                .entry = "fourier_long_stage",
                                .grid = {(rows_ + stage.has_filter) * floor_div(stage.size, long_points()), 1, 1},
                                .block = {long_points() / 8, 1, 1},
                                .shared_bytes = (count + 2) * stage.radix * complex_bytes_,
                                .arguments = arguments_of(stage, count)}});
  }

  [[nodiscard]] std::vector<program::Argument> arguments_of(const Stage& stage, const Expr& count) const {
    const Transform& t = transform_;
    std::vector<program::Argument> arguments{t.signal, or_null(t.window), t.result};
    for (const Expr& size : {t.outer, t.inner, t.given, t.hop}) arguments.emplace_back(Integer{size, 8});
    arguments.insert(arguments.end(), {Integer{t.length, 4}, or_null(stage.from), or_null(stage.to)});
    for (const Expr& word : {stage.source, stage.sink, stage.size, stage.done, stage.radix, count, stage.has_filter})
      arguments.emplace_back(Integer{word, 4});
    return arguments;
  }

  const Transform& transform_;
  std::int64_t complex_bytes_;
  std::int64_t points_;  ///< in a block
  Expr rows_;
  std::int64_t fixed_length_ = 0;
  int short_module_ = 0, long_module_ = 0;
  PlanBuilder plan_;
};

}  // namespace

program::Plan plan_of(const Transform& transform, ProgramBuilder& builder) { return Planner(transform, builder).run(); }

}  // namespace opgraft::builtins::fourier
