// A kernel's parameter list, and the matching arguments of its launch, collected as the body asks for them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "compiler/ir/host_expr.hpp"
#include "compiler/ir/value.hpp"
#include "program/program.hpp"

namespace opgraft::compiler {

struct Memory {
  program::Buffer buffer;
  Index count;
  bool is_weight;  ///< a constant of the model, which may be read before the kernel ahead has ended
};

/// The buffers of the plan that a kernel is part of.
struct Buffers {
  std::function<Memory(int tensor)> find;
  std::function<program::Buffer(Index bytes)> add_scratch;
};

std::string type_name(DType dtype);
std::string literal_text(Value constant);

/// What becomes of fixed sizes.
enum class Constants : std::uint8_t {
  InSource,
  Passed,  ///< but for the smallest, so that layers of different sizes have one source, and are compiled once
};

class Parameters {
 public:
  /// A kernel that `overlaps` may start before the one ahead of it has ended.
  Parameters(int index_bytes, const Buffers& buffers, HostExprs& host, bool overlaps, Constants constants = {})
      : index_bytes_(index_bytes), buffers_(buffers), host_(host), overlaps_(overlaps), constants_(constants) {}

  // Each gives text that stands for it in the body.
  std::string buffer(int tensor, DType dtype, bool is_written);
  /// In the kernel's index type, so possibly wrapped.
  std::string index(Index size);
  std::string int64(Index size);
  std::string divider(Index size);
  std::string status();
  /// A buffer of the kernel's own.
  std::string scratch(DType dtype, Index count);
  /// Which of its launches this is.
  std::string stage();

  /// Any other parameter.
  std::string declare(const std::string& type, const std::string& name, const program::Argument& argument);

  [[nodiscard]] bool passes_constants() const { return constants_ == Constants::Passed; }
  /// Whether `index` gives a number rather than a name.
  [[nodiscard]] bool is_literal(Index size) const;
  [[nodiscard]] Index count(int tensor) const { return buffers_.find(tensor).count; }
  [[nodiscard]] const std::vector<std::string>& declarations() const { return declarations_; }
  [[nodiscard]] std::vector<program::Argument> arguments(int stage) const;

 private:
  std::string sized(const std::string& type, const std::string& prefix, Index size, const program::Argument& argument);

  int index_bytes_;
  const Buffers& buffers_;
  HostExprs& host_;
  bool overlaps_;
  Constants constants_;
  std::map<std::pair<std::string, const void*>, std::string> names_;
  std::map<int, std::size_t> buffer_numbers_;  ///< by tensor
  std::vector<std::string> declarations_;
  std::vector<program::Argument> arguments_;
  std::size_t bytes_ = 0;
};

}  // namespace opgraft::compiler
