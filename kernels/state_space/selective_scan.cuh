// Mamba's selective scan. For each channel: h = exp(delta A) h + delta B u, and y = (C . h + D u) silu(z).
//
// A channel's states stay in the registers of a few threads, which walk the sequence in order. A block brings in a
// stretch of steps for all its channels at once, so that its loads run along memory. Shared memory bounds the speed, so
// neighbouring threads have the same states of different channels, and one read of B or C serves them all.
//
// `Config` has the types Element, A, D, Bias and State, and:
//
//   kStates
//   kLanes, kOwn   the threads of a channel, a power of two, and the states of each, a multiple of 4
//   kSteps         in a stretch
//   kHasSoftplus
#pragma once
#include "memory.cuh"

namespace og::state_space {

/// An absent tensor is null. The channels of a group share B and C.
template <class Config>
struct Scan {
  const typename Config::Element *u, *delta;
  const typename Config::A* a;
  const typename Config::Element *b, *c;
  const typename Config::D* d;
  const typename Config::Element* z;
  const typename Config::Bias* bias;
  const typename Config::State* initial;
  typename Config::Element* y;
  float* last;
  uint64 groups, group_channels, length;
};

constexpr int kScanThreads = 128;

/// The launch has a block for each kScanThreads / kLanes channels of each group of each sequence.
template <class Config>
OG_INLINE void selective_scan(const Scan<Config>& in) {
  using Element = typename Config::Element;
  using Elements = Vector<Element, 4>;
  using Four = Vector<float, 4>;
  constexpr int kStates = Config::kStates, kLanes = Config::kLanes, kOwn = Config::kOwn, kSteps = Config::kSteps;
  constexpr int kChannels = kScanThreads / kLanes, kPadded = kLanes * kOwn;
  // A thread moves four steps of every kLines-th channel, and of every kLines-th state.
  constexpr int kLines = kScanThreads / (kSteps / 4);
  constexpr int kOwnChannels = (kChannels + kLines - 1) / kLines, kOwnStates = (kPadded + kLines - 1) / kLines;
  // The spare vector of each row spreads the rows over the banks.
  __shared__ Four deltas[kChannels][kSteps / 4 + 1], drives[kChannels][kSteps / 4 + 1];
  __shared__ Four bs[kPadded][kSteps / 4 + 1], cs[kPadded][kSteps / 4 + 1];
  __shared__ Four partials[kScanThreads][kSteps / 4 + 1];

  const uint32 blocks_in_group = (in.group_channels + kChannels - 1) / kChannels;
  const uint64 group = blockIdx.x / blocks_in_group;  // of all sequences
  const uint64 within = uint64(blockIdx.x % blocks_in_group) * kChannels;
  const uint64 first_row = group * in.group_channels + within;
  const uint64 first_channel = group % in.groups * in.group_channels + within;
  const uint32 channels = minimum<uint64>(kChannels, in.group_channels - within);
  const uint32 own = threadIdx.x % kChannels, first_state = threadIdx.x / kChannels * kOwn;
  const uint32 line = threadIdx.x / (kSteps / 4), part = threadIdx.x % (kSteps / 4);

  float rates[kOwn], h[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const bool exists = own < channels && first_state + i < kStates;
    rates[i] = exists ? cast<float>(in.a[(first_channel + own) * kStates + first_state + i]) * 1.44269504f : 0;
    h[i] = exists && in.initial ? cast<float>(in.initial[(first_row + own) * kStates + first_state + i]) : 0;
  }

  float biases[kOwnChannels], skips[kOwnChannels];
#pragma unroll
  for (int i = 0; i < kOwnChannels; ++i) {
    const uint32 channel = line + i * kLines;
    biases[i] = channel < channels && in.bias ? cast<float>(in.bias[first_channel + channel]) : 0;
    skips[i] = channel < channels && in.d ? cast<float>(in.d[first_channel + channel]) : 0;
  }

  const auto bits = [](const void* address) { return reinterpret_cast<uint64>(address); };
  const uint64 addresses = bits(in.u) | bits(in.delta) | bits(in.b) | bits(in.c) | bits(in.z) | bits(in.y);
  const bool is_aligned = in.length % 4 == 0 && addresses % sizeof(Elements) == 0;
  // The thread's steps of a row, with zeros for what is not there.
  const auto steps_of = [&](const Element* tensor, uint64 row, bool exists, uint64 start, bool at_once) {
    const uint64 t = start + 4 * part;
    Elements four{};
    if (at_once) {
      if (exists && t < in.length) four = *reinterpret_cast<const Elements*>(tensor + row * in.length + t);
    } else {
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        if (exists && t + k < in.length) four[k] = tensor[row * in.length + t + k];
      }
    }
    return four;
  };
  // The next stretch waits in registers while this one is worked on.
  Elements next_u[kOwnChannels], next_delta[kOwnChannels], next_b[kOwnStates], next_c[kOwnStates];
  const auto fetch_as = [&](uint64 start, bool at_once) {
#pragma unroll
    for (int i = 0; i < kOwnChannels; ++i) {
      const uint32 channel = line + i * kLines;
      next_u[i] = steps_of(in.u, first_row + channel, channel < channels, start, at_once);
      next_delta[i] = steps_of(in.delta, first_row + channel, channel < channels, start, at_once);
    }
#pragma unroll
    for (int i = 0; i < kOwnStates; ++i) {
      const uint32 state = line + i * kLines;
      next_b[i] = steps_of(in.b, group * kStates + state, state < kStates, start, at_once);
      next_c[i] = steps_of(in.c, group * kStates + state, state < kStates, start, at_once);
    }
  };
  const auto fetch = [&](uint64 start) { is_aligned ? fetch_as(start, true) : fetch_as(start, false); };
  const auto widened = [](const Elements& x) {
    Four four;
#pragma unroll
    for (int k = 0; k < 4; ++k) four[k] = cast<float>(x[k]);
    return four;
  };

  fetch(0);
  for (uint64 start = 0; start < in.length; start += kSteps) {
    const uint32 steps = minimum<uint64>(kSteps, in.length - start);
    Four u[kOwnChannels];
    Elements z[kOwnChannels] = {};
#pragma unroll
    for (int i = 0; i < kOwnChannels; ++i) {
      const uint32 channel = line + i * kLines;
      if (in.z) z[i] = steps_of(in.z, first_row + channel, channel < channels, start, is_aligned);
      u[i] = widened(next_u[i]);
      Four delta = widened(next_delta[i]), drive;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        delta[k] += biases[i];
        // From 20 on, softplus changes nothing in float32.
        if (Config::kHasSoftplus && delta[k] < 20) delta[k] = log1pf(expf(delta[k]));
        drive[k] = delta[k] * u[i][k];
      }
      if (channel < kChannels) deltas[channel][part] = delta, drives[channel][part] = drive;
    }
#pragma unroll
    for (int i = 0; i < kOwnStates; ++i) {
      const uint32 state = line + i * kLines;
      if (state < kPadded) bs[state][part] = widened(next_b[i]), cs[state][part] = widened(next_c[i]);
    }
    __syncthreads();
    fetch(start + kSteps);

    const auto advance = [&](uint32 four, uint32 count) {
      const Four delta = deltas[own][four], drive = drives[own][four];
      Four sums{};
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        const Four b = bs[first_state + i][four], c = cs[first_state + i][four];
#pragma unroll
        for (int t = 0; t < 4; ++t) {
          if (t < count) h[i] = fmaf(normal_exp2(delta[t] * rates[i]), h[i], drive[t] * b[t]);
          if (kPadded == kStates || first_state + i < kStates) sums[t] = fmaf(c[t], h[i], sums[t]);
        }
      }
      partials[threadIdx.x][four] = sums;
    };
    // Steps with no branch between them let their exponentials overlap.
#pragma unroll 2
    for (uint32 four = 0; four < steps / 4; ++four) advance(four, 4);
    if (steps % 4 != 0) advance(steps / 4, steps % 4);
    __syncthreads();

#pragma unroll
    for (int i = 0; i < kOwnChannels; ++i) {
      const uint32 channel = line + i * kLines;
      if (!in.y || 4 * part >= steps || channel >= channels) continue;
      Four sums{};
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        const Four partial = partials[lane * kChannels + channel][part];
#pragma unroll
        for (int k = 0; k < 4; ++k) sums[k] += partial[k];
      }
      Elements y;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        if (in.d) sums[k] += skips[i] * u[i][k];
        if (in.z) sums[k] *= cast<float>(z[i][k]) * sigmoid(cast<float>(z[i][k]));
        y[k] = cast<Element>(sums[k]);
      }
      Element* const to = in.y + (first_row + channel) * in.length + start + 4 * part;
      if (is_aligned) {
        *reinterpret_cast<Elements*>(to) = y;
      } else {
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          if (4 * part + k < steps) to[k] = y[k];
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    if (in.last && own < channels && first_state + i < kStates)
      in.last[(first_row + own) * kStates + first_state + i] = h[i];
  }
}

}  // namespace og::state_space
