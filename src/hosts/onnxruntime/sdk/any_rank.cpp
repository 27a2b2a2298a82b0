#include "hosts/onnxruntime/sdk/any_rank.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

namespace opgraft::onnxruntime {
namespace {

std::size_t rank_of(const Tensor& tensor) { return tensor.shape.size(); }

class AnyRank final : public Operator {
 public:
  AnyRank(Signature types, const Ranks& declared, RankedFactory make)
      : Operator(std::move(types)), make_(std::move(make)) {
    if (std::ranges::count(declared, 0U) == 0) made_.emplace_back(declared, make_(declared));
  }

  void run(Context& context) const override { operator_for(context.inputs()).run(context); }

 private:
  const Operator& operator_for(std::span<const Tensor> inputs) const {
    const std::scoped_lock lock(mutex_);
    for (const auto& [ranks, op] : made_) {
      if (std::ranges::equal(ranks, inputs, {}, {}, rank_of)) return *op;
    }
    Ranks ranks(inputs.size());
    std::ranges::transform(inputs, ranks.begin(), rank_of);
    return *made_.emplace_back(ranks, make_(ranks)).second;
  }

  RankedFactory make_;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<Ranks, std::unique_ptr<const Operator>>> made_;
};

}  // namespace

std::unique_ptr<const Operator> for_any_rank(Signature types, const Ranks& declared, RankedFactory make) {
  return std::make_unique<AnyRank>(std::move(types), declared, std::move(make));
}

}  // namespace opgraft::onnxruntime
