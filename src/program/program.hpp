// A Program is an operator as data: what it takes, what it gives, and the kernels that get from one to the other.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "opgraft/dtype.hpp"
#include "opgraft/expr.hpp"
#include "opgraft/node.hpp"

namespace opgraft::program {

inline constexpr std::int64_t kAnySize = -1;

struct Input {
  std::string name;  ///< for messages
  DType dtype;
  std::vector<std::int64_t> shape;  ///< kAnySize, or the one size that the axis may have
};

struct Output {
  std::string name;
  DType dtype;
  std::vector<Expr> shape;  ///< over axes and constants only; the capacity, where `exact` is set
  std::optional<ExactSize> exact{};
};

/// Something that must be true of the inputs' sizes. Checked in order, before the outputs' shapes are computed.
struct Condition {
  Expr holds;
  std::vector<std::variant<std::string, Expr>> message;  ///< the parts are joined as they are
};

/// Device code for one architecture.
struct Image {
  enum class Kind : std::uint8_t { Cubin, Ptx };
  Kind kind;
  int architecture;  ///< 90 for sm_90
  int min_driver;    ///< as cuDriverGetVersion counts: 13000 for CUDA 13.0
  std::string bytes;
  bool specific = false;  ///< as for sm_90a: it runs on that one architecture
};

inline constexpr const char* kCudaLanguage = "cuda";

/// The devices that a module's source is written for.
struct Targets {
  int architecture = 0;   ///< the oldest GPU: 80 for sm_80
  bool specific = false;  ///< as for sm_90a: that one architecture
  bool emulator = true;
};

struct Module {
  std::string source;  ///< self-contained, for people, and if it is CUDA C++ for the emulator
  std::vector<Image> images;
  std::string language = kCudaLanguage;
  Targets targets{};  ///< a payload keeps only `emulator`, since the images say the rest
};

struct Buffer {
  enum class Kind : std::uint8_t { Input, Output, Scratch };
  Kind kind;
  int index;
};

inline constexpr std::array<std::string_view, 3> kBufferKinds{"input", "output", "scratch"};

/// An integer parameter, cut to its low `bytes` (4 or 8).
struct Integer {
  Expr value;
  int bytes;
};

/// An integer parameter of `bytes` (1, 2, 4 or 8). The call fails when the value does not fit.
struct CheckedInteger {
  Expr value;
  int bytes;
  bool is_signed;
};

/// A parameter that is the same in every call: a float, a structure or a null pointer.
struct Literal {
  std::string bytes;
};

/// Three unsigned words of `bytes` (4 or 8) each, which turn a division into a multiplication. With N bits to a word:
/// d = max(divisor, 1), multiplier = floor(2^N * (2^shift - d) / d) + 1, and shift = ceil(log2(d)), in the order
/// d, multiplier, shift. Then n / d = (high_word(n * multiplier) + n) >> shift for n and d below 2^(N-1).
struct Divider {
  Expr divisor;
  int bytes;
};

/// The address of a 32-bit word. A kernel that meets bad data stores k + 1 there, to report `Program::faults[k]`.
struct StatusWord {};

/// A 128-byte `CUtensorMap` for sm_90's tensor copies, which read zeros outside it. Axes run from the innermost. The
/// call fails if the tensor leaves its buffer. An empty tensor gives a map of zeros, which the kernel must not use.
struct TensorMap {
  Buffer buffer;
  Expr offset = 0;  ///< in bytes
  int element_bytes;
  std::vector<Expr> sizes;
  std::vector<Expr> strides;    ///< in bytes, of all axes but the innermost
  std::vector<int> box;         ///< the sizes that one copy moves
  int swizzle_bytes = 0;        ///< 0, 32, 64 or 128
  bool rounds_to_tf32 = false;  ///< its elements are float32, and a copy rounds them
};

using Argument = std::variant<Buffer, Integer, Divider, StatusWord, CheckedInteger, Literal, TensorMap>;

/// Nothing is launched when the grid is empty.
struct Launch {
  int module;
  std::string entry;  ///< the kernel's symbol
  std::array<Expr, 3> grid{1, 1, 1};
  std::array<Expr, 3> block{1, 1, 1};
  Expr cluster = 1;  ///< blocks to a cluster, along x
  Expr shared_bytes = 0;
  std::vector<Argument> arguments;
  bool cooperative = false;  ///< all blocks run at once, so they may wait for each other
  /// Code for sm_90 and later may start before the kernel ahead of it ends. It must then execute `griddepcontrol.wait`
  /// before it touches anything that earlier work reads or writes.
  bool overlaps = false;
};

struct Fill {
  Buffer target;
  Expr bytes;
  std::uint8_t value;
};

struct Copy {
  Buffer target;
  Buffer source;
  Expr bytes;
};

/// A call of one of NVIDIA's libraries. A device that lacks the library passes over the plan. `library_calls.hpp` says
/// what each function takes.
struct LibraryCall {
  std::string function;
  std::vector<std::optional<Buffer>> buffers;
  std::vector<Expr> integers;
};

/// Fails the call, with the step's label as the message.
struct Refusal {};

using Action = std::variant<Launch, Fill, Copy, LibraryCall, Refusal>;

struct Step {
  std::string label;  ///< "rows, resident, 8 lanes"
  Expr when = 1;      ///< lets one plan hold several versions of a kernel
  Action action;
  std::optional<int> work{};  ///< a position in `Program::works`, which the versions and stages of a kernel share
};

/// One of the model's nodes, for tools. Like `Work`, it never affects a run.
struct CoveredNode {
  std::string name;
  std::string op_type;
  std::string value;  ///< the name of its first result: the function's, once that is written
};

/// What one kernel of a plan is for. The sizes are over axes and constants only.
struct Work {
  std::vector<int> nodes;  ///< positions in `Program::nodes`
  Expr bytes = 0;          ///< that it reads and writes, each counted once
  Expr operations = 0;     ///< multiplications and additions in its matrix products
};

/// A tensor of the graft's function that passes through scratch, dense and in its own type, so that tools can check
/// the kernels one by one. It never affects a run.
struct Intermediate {
  std::string name;  ///< the model's, for messages
  int scratch;
  Expr bytes;      ///< over axes and constants only
  int step;        ///< it is complete once this step has run or been passed over, and until its last reader has run
  bool unrounded;  ///< the kernel that stores it may go on with the value that it had before
  std::string value{};  ///< its name in the function, which is written after the Program
};

struct Plan {
  std::string label;
  std::optional<Expr> guard;  ///< the last plan has none
  std::vector<Expr> scratch;  ///< bytes of each scratch buffer; each starts on a 256-byte boundary
  std::vector<Step> steps;
  std::vector<std::string> scratch_names{};  ///< for messages: one for each scratch buffer, or none
  /// Whatever bad data reaches in the outputs, the kernels make NaN. If not, a call that cannot wait for its faults
  /// takes one more launch, which does so to whole outputs.
  bool writes_nans = false;
  std::vector<Intermediate> intermediates{};
};

/// Asks how many blocks of a launch the device holds at once: 0 if it has no code for the kernel, or cannot launch it
/// so. Guards and steps read the answer through `Expr::Op::Occupancy`.
struct Occupancy {
  int module;
  std::string entry;
  int threads;
  int cluster = 1;
  int shared_bytes = 0;
};

/// How the model is expected to call the Program, so that tools can make up inputs. It never affects a run.
struct Usage {
  struct Input {
    std::vector<Expr> shape;          ///< `Expr::axis(0, k)` stands for `sizes[k]`
    std::optional<Expr> index_limit;  ///< the elements are positions below this; over the Program's own axes
  };
  std::vector<std::string> sizes;  ///< the free sizes, under the model's names where it has them
  std::vector<Input> inputs;       ///< one for each input, or none
};

struct Program {
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Condition> conditions;
  std::vector<Module> modules;
  std::vector<Plan> plans;  ///< the first that the device has code for and whose guard holds is run
  std::vector<std::string> faults;
  Usage usage;
  std::vector<Occupancy> occupancies{};
  std::vector<CoveredNode> nodes{};
  std::vector<Work> works{};
};

}  // namespace opgraft::program
