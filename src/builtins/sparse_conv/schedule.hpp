// Turns launches and what they wait for into a plan: stages whose kernels run side by side, and scratch that is reused.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "builtins/program_builder.hpp"

namespace opgraft::builtins::sparse {

/// The parameters of a kernel. Each method adds one, and returns its name for the text that the kernel executes.
class Parameters {
 public:
  /// A null pointer if there is no buffer.
  std::string address(const std::optional<program::Buffer>& buffer);
  std::string integer(const Expr& value, int bytes = 4);
  std::string fault(int code);

  template <class Struct>
  std::string literal(const std::string& type, const Struct& value) {
    std::string bytes(sizeof value, '\0');
    std::memcpy(bytes.data(), &value, sizeof value);
    return add(type, program::Literal{bytes});
  }

  [[nodiscard]] const std::string& declaration() const { return declaration_; }
  [[nodiscard]] const std::vector<program::Argument>& arguments() const { return arguments_; }

 private:
  std::string add(const std::string& type, program::Argument argument);

  std::string declaration_;
  std::vector<program::Argument> arguments_;
};

/// Braces, unlike a call's parentheses, evaluate in order, so equal kernels get equal source.
std::string call(const std::string& function, std::initializer_list<std::string> arguments);

inline constexpr int kThreads = 256, kGroupRows = 64;  ///< as in common.cuh

constexpr std::int64_t divided_up(std::int64_t size, std::int64_t unit) { return (size + unit - 1) / unit; }

/// Enough for `items` threads, up to a few on each multiprocessor.
Expr blocks_for(const Expr& items, int per_multiprocessor = 4);

struct Kernel {
  std::string entry;
  std::vector<std::string> headers;  ///< of kernels/sparse_conv
  std::string call;
  Expr blocks;
  Expr slices = 1;
  int threads = kThreads;
  int shared_bytes = 0;
  std::vector<std::string> instructions{};  ///< the headers that have its matrix instructions
  program::Targets targets{};
  bool is_persistent = false;  ///< a block has its multiprocessor to itself, and enters its stage when it chooses
};

enum class Role : std::uint8_t {
  Layer,   ///< leads a stage, as early as it can
  Helper,  ///< runs beside whatever leads its stage, as late as it can, so that its result lives briefly
  Series,  ///< a helper whose steps wait for each other
};

struct Wait {
  int task;
  int stages = 1;
};
using Waits = std::vector<Wait>;

struct Task {
  Role role;
  Waits waits;
  /// Launches, which lack their last argument: whether they lead (`enter_stage` in common.cuh).
  std::vector<program::Step> steps;
};

/// What a size is when every input has this many rows.
std::int64_t size_at(const Expr& size, std::int64_t rows);

class Schedule {
 public:
  explicit Schedule(ProgramBuilder& builder) : builder_(builder) {}

  /// It lives from the first stage that has it as an argument to the last.
  program::Buffer scratch(const std::string& name, const Expr& bytes);
  /// Layers run in the order in which they are added. Returns the task's number.
  int add(Task task);
  int add(Role role, Waits waits, const std::string& label, const Kernel& kernel, const Parameters& parameters);
  program::Step step(const std::string& label, const Kernel& kernel, const Parameters& parameters);

  /// Buffers are paired up by their sizes at `typical_rows`.
  [[nodiscard]] program::Plan finish(const std::string& label, std::int64_t typical_rows) &&;

 private:
  [[nodiscard]] std::vector<int> stages() const;

  ProgramBuilder& builder_;
  std::vector<Task> tasks_;
  std::vector<std::pair<std::string, Expr>> buffers_;
};

}  // namespace opgraft::builtins::sparse
