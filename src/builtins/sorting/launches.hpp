// The steps of the built-ins that select and sort, and the runs of steps that they share.
//
// Their kernels each take one struct. A launch lists its fields by name, and the kernel's entry point is written from
// that list, so the device compiler checks it against the struct.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "builtins/program_builder.hpp"

namespace opgraft::builtins::sorting {

using program::Buffer;

// As in kernels/sorting/block.cuh.
inline constexpr int kEach = 9;
inline constexpr int kMostThreads = 512;
inline constexpr int kTile = kEach * kMostThreads;
inline constexpr int kUsualThreads = 256;
/// Positions have 32 bits.
inline constexpr std::int64_t kMostPositions = (std::int64_t{1} << 31) - 1;

/// A field of a kernel's struct. One of an array has no name.
struct Field {
  Field(std::string name, const Expr& integer);
  /// None gives a null pointer.
  Field(std::string name, const std::optional<Buffer>& buffer);
  static Field real(std::string name, float number);
  static Field status_word(bool is_needed);
  static Field group(std::string name, std::vector<Field> fields);

  std::string name;
  std::string type;  ///< of the parameter; empty for a group
  program::Argument argument;
  std::vector<Field> fields;
};

struct Kernel {
  std::string entry;  ///< also the name of the function in `header`
  std::string header;
  std::string template_arguments{};
  Expr blocks;
  Expr threads = kUsualThreads;
  Expr shared_bytes = 0;
  Expr when = 1;
  int resident = 1;  ///< so many of the largest blocks must fit a multiprocessor's registers
};

/// A tensor as [outer, length, inner].
struct Axis {
  Axis(Buffer buffer, DType dtype, const std::vector<Expr>& shape, int axis);

  [[nodiscard]] Field field() const;
  [[nodiscard]] int item_bytes() const { return size_of(dtype) == 8 ? 12 : 8; }
  /// The device type that orders its elements, or else its slices.
  [[nodiscard]] std::string order(bool by_slice) const;

  Buffer buffer;
  DType dtype;
  Expr outer, length, inner;
};

class Steps {
 public:
  explicit Steps(ProgramBuilder& builder) : builder_(builder) {}

  Buffer scratch(const std::string& name, const Expr& bytes);
  void clear(Buffer buffer, const Expr& words, const Expr& when = 1);
  void launch(const Kernel& kernel, const std::vector<Field>& fields);
  /// Adds the Program's one plan.
  void finish() &&;

  struct Sorting {
    bool descends = false;
    bool by_slice = false;       ///< one row, of whole slices
    std::optional<Expr> kept{};  ///< only so many at the start of each row are needed
    Expr when = 1;
  };
  /// Returns the sorted items, row after row.
  Buffer sort(const Axis& axis, const Sorting& how);

  /// Turns `length` 32-bit counts into offsets. They need room for one more, which gets the total, as does `total`.
  void add_up(Buffer counts, const Expr& length, Buffer total);
  /// Returns the positions of the elements that are not zero, and writes how many they are to `count`.
  Buffer list_flags(Buffer flags, DType dtype, const Expr& length, Buffer count, std::optional<Buffer> ranks = {});

  struct Runs {
    Buffer items, flags, positions, ranks;
  };
  /// Sorts, and lists the runs of equal items. The flags are as `FlagRuns` has them (kernels/sorting/compact.cuh).
  Runs find_runs(const Axis& axis, bool by_slice, bool by_position, bool skips_last_key, Buffer count);

 private:
  /// `items` has room for all rows twice.
  void sort_by_digits(const Axis& axis, bool descends, Buffer items, const Expr& when);

  ProgramBuilder& builder_;
  PlanBuilder plan_;
};

Expr product_of(const std::vector<Expr>& sizes);
/// The least power of two from 32 to `kMostThreads` that is not below `wanted`, if there is one.
Expr threads_for(const Expr& wanted);
/// For a kernel that loops over at most so many elements.
Expr blocks_for(const Expr& elements);
/// The unsigned device type of the same width.
std::string bits_of(DType dtype);

/// Refuses a call with more than `kMostPositions` of `what`.
void require_positions(ProgramBuilder& builder, const compiler::Node& node, const Expr& count, const std::string& what);

/// Declares the outputs of one node that the graph reads.
class Results {
 public:
  Results(const compiler::Node& node, const std::vector<std::string>& wanted, ProgramBuilder& builder)
      : node_(node), wanted_(wanted), builder_(builder) {}

  std::optional<Buffer> fixed(int output, DType dtype, std::vector<Expr> shape);
  /// `shape[axis]` is a capacity. All such outputs have one count.
  std::optional<Buffer> counted(int output, DType dtype, std::vector<Expr> shape, int axis);
  /// Where the count goes, as an int64. Call it after all outputs are declared.
  Buffer count(Steps& steps);

 private:
  [[nodiscard]] bool is_wanted(int output) const;

  const compiler::Node& node_;
  const std::vector<std::string>& wanted_;
  ProgramBuilder& builder_;
  std::optional<Buffer> count_;
};

}  // namespace opgraft::builtins::sorting
