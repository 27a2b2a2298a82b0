// ONNX's LinearAttention, token by token in float32: S = exp(decay) S, S += k (beta (v - k . S)), and o = scale q . S.
//
// The columns of a head's state are independent. Each stays in the registers of a few neighbouring lanes, and a block
// brings in the queries, keys and decays of a stretch of tokens for all its columns at once.
//
// `Config` has the types Element and State, and:
//
//   kKeyHeads, kStateHeads, kKeySize, kValueSize
//   kQueries        for each state head
//   kDecays         for each state head: 0, 1 or kKeySize
//   kBetas          for each token: 0, 1 or kStateHeads
//   kLanes, kOwn    the lanes of a column, a power of two, and the elements of each, a multiple of 4
//   kTokens         in a stretch
//   kDecodes        there is one token, so the time goes to moving the state, which passes through shared memory
#pragma once
#include "memory.cuh"

namespace og::state_space {

/// An absent tensor is null.
template <class Config>
struct Attention {
  const typename Config::Element *query, *key, *value;
  const typename Config::State* past;
  const typename Config::Element *decay, *beta;
  typename Config::Element* output;
  typename Config::State *present, *states;
  uint64 tokens;
  float scale;
};

constexpr int kAttentionThreads = 128;

/// The launch has a block for each kAttentionThreads / kLanes columns of each state head of each sequence.
template <class Config>
OG_INLINE void linear_attention(const Attention<Config>& in) {
  using Four = Vector<float, 4>;
  constexpr int kLanes = Config::kLanes, kOwn = Config::kOwn, kTokens = Config::kTokens, kQueries = Config::kQueries;
  constexpr int kKeySize = Config::kKeySize, kValueSize = Config::kValueSize, kHeads = Config::kStateHeads;
  constexpr int kColumns = kAttentionThreads / kLanes, kPadded = kLanes * kOwn;
  constexpr int kBlocksInHead = (kValueSize + kColumns - 1) / kColumns;
  __shared__ Four queries[kTokens][kQueries][kPadded / 4], keys[kTokens][kPadded / 4];
  __shared__ Four decays[kTokens][Config::kDecays > 1 ? kPadded / 4 : 1];
  __shared__ float values[kTokens][kColumns], betas[kTokens];
  __shared__ float passing[Config::kDecodes ? kPadded : 1][kColumns + 1];

  const uint64 sequence = blockIdx.x / kBlocksInHead / kHeads;
  const uint32 head = blockIdx.x / kBlocksInHead % kHeads, key_head = head / (kHeads / Config::kKeyHeads);
  const uint32 first_column = blockIdx.x % kBlocksInHead * kColumns;
  const uint32 lane = threadIdx.x % kLanes, own = threadIdx.x / kLanes, column = first_column + own;
  // The lanes take the rows in turns of four, so that they read neighbouring vectors.
  const auto row = [&](int i) { return (i / 4 * kLanes + lane) * 4 + i % 4; };
  // Where a thread's elements lie while they go to or from memory. A warp's then lie along rows, if it decodes.
  const auto moved_row = [&](int i) { return Config::kDecodes ? i * kLanes + threadIdx.x / kColumns : row(i); };
  const uint32 moved = Config::kDecodes ? threadIdx.x % kColumns : own;
  const auto exists = [&](int i) { return moved_row(i) < kKeySize && first_column + moved < kValueSize; };
  const auto in_state = [&](uint64 number, int i) {
    return ((number * kHeads + head) * kKeySize + moved_row(i)) * kValueSize + first_column + moved;
  };

  float state[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) state[i] = in.past && exists(i) ? cast<float>(in.past[in_state(sequence, i)]) : 0;
  const auto store_state = [&](typename Config::State* to, uint64 number) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (exists(i))
        to[in_state(number, i)] =
            cast<typename Config::State>(Config::kDecodes ? passing[moved_row(i)][moved] : state[i]);
    }
  };
  const auto dot = [&](const Four* vector) {
    Four sums{};
#pragma unroll
    for (int first = 0; first < kOwn; first += 4) {
      const Four four = vector[row(first) / 4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (kPadded == kKeySize || row(first + i) < kKeySize) sums[i] = fmaf(four[i], state[first + i], sums[i]);
      }
    }
    float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    return sum;
  };

  const uint64 length = Config::kDecodes ? 1 : in.tokens;
  for (uint64 start = 0; start < length; start += kTokens) {
    const uint32 tokens = minimum<uint64>(kTokens, length - start);
    const uint64 first_token = sequence * length + start;
    // Loaded first, so that all of a stretch's loads are in flight together.
    const uint64 own_token = first_token + minimum(threadIdx.x, tokens - 1);
    const float own_decay = Config::kDecays == 1 ? cast<float>(in.decay[own_token * kHeads + head]) : 0;
    const float own_beta =
        Config::kBetas > 0 ? cast<float>(in.beta[Config::kBetas > 1 ? own_token * kHeads + head : own_token]) : 0;
#pragma unroll 4
    for (uint32 item = threadIdx.x; item < tokens * kPadded; item += kAttentionThreads) {
      const uint32 t = item / kPadded, i = item % kPadded;
      const uint64 token = first_token + t, in_keys = token * Config::kKeyHeads + key_head;
      const auto load = [&](const typename Config::Element* from, uint64 vector) {
        return i < kKeySize ? cast<float>(from[vector * kKeySize + i]) : 0;
      };
      keys[t][i / 4][i % 4] = load(in.key, in_keys);
#pragma unroll
      for (int q = 0; q < kQueries; ++q) queries[t][q][i / 4][i % 4] = load(in.query, in_keys * kQueries + q);
      if constexpr (Config::kDecays > 1) decays[t][i / 4][i % 4] = expf(load(in.decay, token * kHeads + head));
    }
    for (uint32 item = threadIdx.x; item < tokens * kColumns; item += kAttentionThreads) {
      const uint32 t = item / kColumns, j = first_column + item % kColumns;
      const uint64 vector = (first_token + t) * kHeads + head;
      values[t][item % kColumns] = j < kValueSize ? cast<float>(in.value[vector * kValueSize + j]) : 0;
    }
    if (threadIdx.x < tokens) {
      if (Config::kDecays == 1) decays[threadIdx.x][0][0] = expf(own_decay);
      betas[threadIdx.x] = own_beta;
    }
#pragma unroll
    for (int i = 0; i < kOwn && Config::kDecodes; ++i) passing[moved_row(i)][moved] = state[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kOwn && Config::kDecodes; ++i) state[i] = passing[row(i)][own];

#pragma unroll 2
    for (uint32 t = 0; t < tokens; ++t) {
#pragma unroll
      for (int first = 0; first < kOwn && Config::kDecays > 0; first += 4) {
        const Four decay = decays[t][Config::kDecays > 1 ? row(first) / 4 : 0];
#pragma unroll
        for (int i = 0; i < 4; ++i) state[first + i] *= decay[Config::kDecays > 1 ? i : 0];
      }
      float update = values[t][own];
      if constexpr (Config::kBetas > 0) update = betas[t] * (update - dot(keys[t]));
#pragma unroll
      for (int first = 0; first < kOwn; first += 4) {
        const Four key = keys[t][row(first) / 4];
#pragma unroll
        for (int i = 0; i < 4; ++i) state[first + i] = fmaf(key[i], update, state[first + i]);
      }
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
        const float result = in.scale * dot(queries[t][q]);
        const uint64 vector = ((first_token + t) * kHeads + head) * kQueries + q;
        if (in.output && lane == 0 && column < kValueSize)
          in.output[vector * kValueSize + column] = cast<typename Config::Element>(result);
      }
      if constexpr (Config::kDecodes) {
#pragma unroll
        for (int i = 0; i < kOwn; ++i) passing[row(i)][own] = state[i];
        __syncthreads();
      }
      if (in.states) store_state(in.states, first_token + t);
    }
    __syncthreads();
  }
  if (in.present) store_state(in.present, sequence);
}

}  // namespace og::state_space
