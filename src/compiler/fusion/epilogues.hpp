// Decides how much of what follows an anchor goes into its epilogue.
//
// Other kernels are built backwards, from a tensor that they store. An anchor dictates its own order of elements, so
// this goes forwards: through pointwise formulas, reshapes, transposes and rolls, to the last tensor that everything
// else reads the anchor's result through. What must reach memory on the way is stored too.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <variant>
#include <vector>

#include "compiler/fusion/inliner.hpp"
#include "compiler/fusion/kernel.hpp"
#include "compiler/lower/lower.hpp"

namespace opgraft::compiler {

class Epilogues {
 public:
  /// `stored` are the tensors that reach memory.
  Epilogues(const Lowered& lowered, const Anchors& anchors, std::set<int>& stored)
      : lowered_(lowered), anchors_(anchors), stored_(stored) {}

  /// Adds to `stored` the tensor that each anchor stores, and what its formulas need computed ahead.
  void choose(const std::function<bool(const Anchor&)>& is_for_library);

  [[nodiscard]] bool stores(int tensor) const { return written_.contains(tensor); }
  /// Whether it is the last that an epilogue stores.
  [[nodiscard]] bool ends_in(int tensor) const { return chosen_.contains(tensor); }
  [[nodiscard]] AnchoredKernel kernel_for(int tensor) const;

 private:
  /// By tensor: its element that belongs with the anchor's result at [batch, head, row, column].
  using Places = std::map<int, Coords>;

  struct Epilogue {
    std::vector<const Anchor*> streams;
    Places places;  ///< the last is stored
    /// If not 0, the last tensor takes elements from both halves of a head, by way of `between`.
    int interleave = 0;
    std::set<int> between{};
  };

  /// A tensor that has to be computed ahead.
  struct Needs {
    int tensor;
  };

  struct Unfit {};

  void find_readers();
  void add_readers(int tensor, std::set<int>& to) const;
  [[nodiscard]] bool may_end(const Places& places) const;
  /// Ever longer epilogues, of which the first stores the anchor's result as it is.
  [[nodiscard]] std::vector<Epilogue> candidates(const Anchor& anchor) const;
  /// Those that go on from `start`, whose readers `waiting` are not all at its places.
  [[nodiscard]] std::vector<Epilogue> rotations(const Epilogue& start, std::set<int> waiting) const;
  [[nodiscard]] std::optional<Coords> place_of(Tensor reader, const Places& places) const;
  [[nodiscard]] Epilogue with_partner(Epilogue epilogue) const;
  [[nodiscard]] std::variant<AnchoredKernel, Needs, Unfit> build(const Epilogue& epilogue) const;
  /// The last tensor of an interleaved epilogue, in one half of a head. None if it reads beyond the two halves.
  [[nodiscard]] Value rotated(const Epilogue& epilogue, int half, const std::map<int, Value>& values,
                              Inliner& inliner) const;
  [[nodiscard]] bool only_adds_bias(const Epilogue& epilogue) const;
  bool adopt(const Epilogue& epilogue);

  const Lowered& lowered_;
  const Anchors& anchors_;
  std::set<int>& stored_;
  std::map<int, std::set<int>> readers_;
  std::set<const Anchor*> served_;
  std::set<int> claimed_;           ///< the tensors that some epilogue computes
  std::set<int> written_;           ///< those of them that it stores
  std::map<int, Epilogue> chosen_;  ///< by the last tensor of each
};

/// `kernel` with the one part of `next` too, if they can share a launch.
std::optional<AnchoredKernel> in_one_launch(AnchoredKernel kernel, const AnchoredKernel& next);

/// The tensor of biases, if adding them is all that a product's epilogue does. cuBLASLt's other epilogues would change
/// results: its GELU is an approximation, and its ReLU need not keep a NaN.
std::optional<int> library_bias(const AnchoredKernel& kernel);

}  // namespace opgraft::compiler
