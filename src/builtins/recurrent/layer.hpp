// An RNN, GRU or LSTM node as its plans see it: every attribute resolved, and its tensors as the Program's buffers.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "opgraft/dtype.hpp"
#include "opgraft/expr.hpp"
#include "program/program.hpp"

namespace opgraft::builtins::recurrent {

enum class Cell : std::uint8_t { Rnn, Gru, Lstm };
enum class Direction : std::uint8_t { Forward, Reverse, Both };

struct Activation {
  std::string_view function;  ///< as ONNX spells it
  float alpha = 0;
  float beta = 0;

  bool operator==(const Activation&) const = default;
};

struct Layer {
  Cell cell = Cell::Rnn;
  DType dtype = DType::Float32;
  int hidden = 0;
  std::optional<int> fixed_input_size;  ///< empty only if neither X nor W has it in the model
  Expr input_size;
  Expr steps;  ///< the Program's conditions keep these three below 2^31; each may be 0
  Expr batch;

  Direction direction = Direction::Forward;
  bool batch_first = false;
  bool linear_before_reset = false;  ///< false but for a GRU
  bool input_forget = false;
  std::optional<float> clip;
  std::vector<Activation> activations;  ///< all of the first direction's, then the second's

  bool tf32 = false;              ///< the user allows it for float32
  bool constant_weights = false;  ///< W, R and B are the same in every call

  program::Buffer x{}, w{}, r{};
  std::optional<program::Buffer> b, lengths, initial_h, initial_c, p, y, y_h, y_c;

  [[nodiscard]] int gates() const { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }
  [[nodiscard]] int directions() const { return direction == Direction::Both ? 2 : 1; }
  /// The rows and columns of X W^T.
  [[nodiscard]] Expr rows() const { return steps * batch; }
  [[nodiscard]] std::int64_t columns() const { return std::int64_t{directions()} * gates() * hidden; }
  /// Of the type that sums and states are kept in.
  [[nodiscard]] int real_bytes() const { return dtype == DType::Float64 ? 8 : 4; }

  /// For OG_RNN_PARAMETERS, followed by `more`.
  [[nodiscard]] std::vector<program::Argument> arguments(std::initializer_list<program::Argument> more = {}) const;
};

/// Defines `struct Layer`, the configuration that the templates of kernels/recurrent take.
std::string device_source(const Layer& layer);

}  // namespace opgraft::builtins::recurrent
