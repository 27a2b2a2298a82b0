// One time step of one hidden unit of an RNN, GRU or LSTM, for every attribute.
//
// `N` is the node's configuration struct, which `recurrent::device_source` writes. The sums that these functions take
// already hold their biases. Gates come in ONNX's order: z, r, h for a GRU, and i, o, f, c for an LSTM.
#pragma once

#include "scalar.cuh"

namespace og::rnn {

enum class Cell { Rnn, Gru, Lstm };

enum class Function {
  Relu,
  Tanh,
  Sigmoid,
  Affine,
  LeakyRelu,
  ThresholdedRelu,
  ScaledTanh,
  HardSigmoid,
  Elu,
  Softsign,
  Softplus,
};

struct Activation {
  Function function;
  float alpha, beta;
};

/// The two functions on every step's critical path, as the C library has them. A kernel may bring its own.
struct LibraryMath {
  template <class Real>
  static OG_INLINE Real sigmoid(Real x) {
    return og::sigmoid(x);
  }
  template <class Real>
  static OG_INLINE Real tanh(Real x) {
    return og::tanh(x);
  }
};

/// Within a few units in the last place of the C library's functions, with no branch and no division.
template <class T>
struct BranchlessMath {
  static OG_INLINE float sigmoid(float x) { return normal_reciprocal(1.0f + normal_exp2(x * -1.44269504f)); }

  static OG_INLINE float tanh(float x) {
    const float far = fmaf(-2.0f, normal_reciprocal(1.0f + normal_exp2(x * 2.88539008f)), 1.0f);
    // That cancels near 0, where the Taylor series takes over.
    if constexpr (is_half<T>) return fabsf(x) < 0x1p-7f ? x : far;
    const float square = x * x;
    float series = fmaf(square, -1382.0f / 155925, 62.0f / 2835);
    series = fmaf(series, square, -17.0f / 315);
    series = fmaf(series, square, 2.0f / 15);
    series = fmaf(series, square, -1.0f / 3);
    return fabsf(x) < 0.4f ? fmaf(series, square * x, x) : far;
  }
};

template <class N, class Math = LibraryMath>
struct Unit {
  using Real = typename N::Real;

  /// An LSTM unit's three weights on its cell state.
  struct Peepholes {
    Real input, output, forget;
  };

  static OG_INLINE Real rnn(int direction, Real sum) { return gate<0>(direction, sum); }

  /// The update gate z, or the reset gate r.
  static OG_INLINE Real gru_gate(int direction, Real sum) { return gate<0>(direction, sum); }

  /// `candidate` is x W + Wb + r (h R + Rb) with linear_before_reset, and x W + Wb + (r h) R + Rb without.
  static OG_INLINE Real gru(int direction, Real update, Real candidate, Real hidden) {
    return (Real(1) - update) * gate<1>(direction, candidate) + update * hidden;
  }

  /// Advances `cell`, and returns the hidden state.
  static OG_INLINE Real lstm(int direction, Real i, Real o, Real f, Real c, const Peepholes& peepholes, Real& cell) {
    if constexpr (N::kHasPeepholes) {
      i += peepholes.input * cell;
      f += peepholes.forget * cell;
    }
    const Real input = gate<0>(direction, i);
    const Real forget = N::kInputForget ? Real(1) - input : gate<0>(direction, f);
    cell = forget * cell + input * gate<1>(direction, c);
    if constexpr (N::kHasPeepholes) o += peepholes.output * cell;
    return gate<0>(direction, o) * activate<2>(direction, cell);  // `clip` bounds the gates' sums, not the cell state
  }

 private:
  template <int Slot>
  static OG_INLINE Real gate(int direction, Real sum) {
    if constexpr (N::kHasClip) sum = minimum(maximum(sum, Real(-N::kClip)), Real(N::kClip));
    return activate<Slot>(direction, sum);
  }

  template <int Slot>
  static OG_INLINE Real activate(int direction, Real x) {
    if constexpr (N::kDirectionsDiffer) {
      if (direction != 0) return apply<N::kActivationsEach + Slot>(x);
    }
    return apply<Slot>(x);
  }

  template <int Position>
  static OG_INLINE Real apply(Real x) {
    constexpr Function function = N::kActivations[Position].function;
    [[maybe_unused]] constexpr Real alpha = N::kActivations[Position].alpha;
    [[maybe_unused]] constexpr Real beta = N::kActivations[Position].beta;
    if constexpr (function == Function::Relu) {
      return maximum(x, Real(0));
    } else if constexpr (function == Function::Tanh) {
      return Math::tanh(x);
    } else if constexpr (function == Function::Sigmoid) {
      return Math::sigmoid(x);
    } else if constexpr (function == Function::Affine) {
      return alpha * x + beta;
    } else if constexpr (function == Function::LeakyRelu) {
      return x < Real(0) ? alpha * x : x;
    } else if constexpr (function == Function::ThresholdedRelu) {
      return x < alpha ? Real(0) : x;
    } else if constexpr (function == Function::ScaledTanh) {
      return alpha * Math::tanh(beta * x);
    } else if constexpr (function == Function::HardSigmoid) {
      return minimum(maximum(alpha * x + beta, Real(0)), Real(1));
    } else if constexpr (function == Function::Elu) {
      return x < Real(0) ? alpha * og::expm1(x) : x;
    } else if constexpr (function == Function::Softsign) {
      return x / (Real(1) + absolute(x));
    } else {
      return maximum(x, Real(0)) + og::log1p(og::exp(-absolute(x)));
    }
  }
};

}  // namespace og::rnn
