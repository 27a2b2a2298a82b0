// The cache update that goes before a prompt's attention. A thread moves `kAppendLanes` columns of one token's head.
namespace og::attention {

/// `next_ticket` is the work counter of the kernel that follows, or null.
extern "C" __global__ void __launch_bounds__(kAppendThreads)
    attention_append(OG_ATTENTION_PARAMETERS, uint32* next_ticket) {
  const Call call OG_ATTENTION_CALL;
  let_next_kernel_start();
  constexpr int kRunsPerHead = kHeadSize / kAppendLanes;
  constexpr int kRunsPerToken = kCacheHeads * kRunsPerHead;
  const int64 run = int64(blockIdx.x) * kAppendThreads + threadIdx.x;
  if (run == 0 && next_ticket != nullptr) *next_ticket = 0;
  if (run >= call.token_index(batch, 0) * kRunsPerToken) return;
  const uint32 token_index = run / kRunsPerToken;
  const int sequence = token_index / tokens;
  const int within = run % kRunsPerToken;
  append<kAppendLanes>(call, call.span(sequence), sequence, token_index % tokens, within / kRunsPerHead,
                       within % kRunsPerHead * kAppendLanes);
}

}  // namespace og::attention
