#include "compiler/emit/parameters.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "opgraft/error.hpp"

namespace opgraft::compiler {
namespace {

constexpr std::size_t kMaxParameterBytes = 4096;
constexpr std::size_t kTensorMapRoom = 128 + 64;  ///< with its alignment
constexpr const char* kStage = "og::uint32 stage";

std::string float_text(DType dtype, double number) {
  const bool is_single = dtype == DType::Float32;
  if (!std::isfinite(number)) {
    return is_single ? fmt::format("__uint_as_float({:#x}U)", std::bit_cast<std::uint32_t>(static_cast<float>(number)))
                     : fmt::format("__longlong_as_double({:#x}ULL)", std::bit_cast<std::uint64_t>(number));
  }
  // The shortest digits that read back as the same number.
  std::string digits = is_single ? fmt::format("{}", static_cast<float>(number)) : fmt::format("{}", number);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return is_single ? digits + "f" : digits;
}

}  // namespace

std::string type_name(DType dtype) { return dtype == DType::Bool ? "bool" : fmt::format("og::{}", name_of(dtype)); }

std::string literal_text(Value constant) {
  if (is_float(constant->dtype)) return float_text(constant->dtype, as_number(constant).value_or(0));
  if (constant->dtype == DType::Bool) return constant->number != 0 ? "true" : "false";
  const bool is_plain = constant->number == static_cast<std::int32_t>(constant->number);
  return is_plain
             ? fmt::format("{}({})", type_name(constant->dtype), constant->number)
             : fmt::format("{}({:#x}ULL)", type_name(constant->dtype), static_cast<std::uint64_t>(constant->number));
}

std::string Parameters::buffer(int tensor, DType dtype, bool is_written) {
  // Numbered within the kernel, so that equal kernels of one graft have equal text.
  const auto number = buffer_numbers_.emplace(tensor, buffer_numbers_.size()).first->second;
  const Memory memory = buffers_.find(tensor);
  // The compiler may move a load through a const __restrict__ pointer above the wait for the kernel ahead.
  const bool is_restricted = is_written || memory.is_weight || !overlaps_;
  return declare(
      fmt::format("{}{}*{}", is_written ? "" : "const ", type_name(dtype), is_restricted ? " __restrict__" : ""),
      fmt::format("{}{}", is_written ? "output" : "input", number), memory.buffer);
}

bool Parameters::is_literal(Index size) const {
  constexpr std::int64_t kSmall = 4;
  constexpr std::int64_t kLanes = 8;
  const auto number = size.constant();
  return number && (!passes_constants() || (-kSmall <= *number && *number <= kSmall) || *number == kLanes);
}

std::string Parameters::index(Index size) {
  if (const auto number = size.constant(); number && is_literal(size)) {
    return *number >= 0 && *number <= INT32_MAX ? std::to_string(*number) : fmt::format("Index({}LL)", *number);
  }
  return sized("Index", "size", size, program::Integer{host_(size), index_bytes_});
}

std::string Parameters::int64(Index size) {
  if (size.constant()) return literal_text(position(size));
  return sized("og::int64", "number", size, program::Integer{host_(size), 8});
}

std::string Parameters::divider(Index size) {
  // Only an empty tensor has an axis beyond the index's range, and what is computed for it is never used.
  const Index in_range = index_bytes_ == 4 ? min(size, INT32_MAX) : size;
  return sized("og::Divider<Index>", "by", size, program::Divider{host_(in_range), index_bytes_});
}

std::string Parameters::status() { return declare("og::uint32*", "status", program::StatusWord{}); }

std::string Parameters::scratch(DType dtype, Index count) {
  const program::Buffer buffer = buffers_.add_scratch(count * size_of(dtype));
  return declare(type_name(dtype) + "*", fmt::format("partials{}", declarations_.size()), buffer);
}

std::string Parameters::stage() { return declare("og::uint32", "stage", program::Integer{0, 4}); }

std::vector<program::Argument> Parameters::arguments(int stage) const {
  std::vector<program::Argument> arguments = arguments_;
  const auto at = std::ranges::find(declarations_, kStage);
  if (at != declarations_.end()) arguments[at - declarations_.begin()] = program::Integer{stage, 4};
  return arguments;
}

std::string Parameters::sized(const std::string& type, const std::string& prefix, Index size,
                              const program::Argument& argument) {
  // Two fixed sizes that are equal in this layer may differ in the next.
  if (passes_constants() && size.constant())
    return declare(type, fmt::format("fixed{}", declarations_.size()), argument);
  const auto entry =
      names_.emplace(std::pair(prefix, size.identity()), fmt::format("{}{}", prefix, names_.size())).first;
  return declare(type, entry->second, argument);
}

std::string Parameters::declare(const std::string& type, const std::string& name, const program::Argument& argument) {
  const std::string declaration = fmt::format("{} {}", type, name);
  if (std::ranges::count(declarations_, declaration) > 0) return name;
  bytes_ += std::holds_alternative<program::TensorMap>(argument) ? kTensorMapRoom
            : std::holds_alternative<program::Divider>(argument) ? 24
                                                                 : 8;
  if (bytes_ > kMaxParameterBytes) throw Error("one kernel would need more tensors and sizes than a launch can pass");
  declarations_.push_back(declaration);
  arguments_.push_back(argument);
  return name;
}

}  // namespace opgraft::compiler
