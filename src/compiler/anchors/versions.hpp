// Collects the versions of an anchor's kernel, one for each class of sizes, as CUDA source and launches.
//
// The main loops are templates in kernels/product and kernels/attention. Generated for each version are only its
// configuration, its functors and a `__global__` function that calls the template.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "compiler/emit/emit.hpp"
#include "compiler/emit/functors.hpp"

namespace opgraft::compiler {

/// The best instructions that a plan's anchors may use. Sizes that those cannot serve get the plain kernel.
enum class Tier : std::uint8_t {
  Hopper,   ///< TMA and wgmma
  Library,  ///< cuBLASLt for products, and mma for attention
  Mma,      ///< sm_80 and later
  Plain,
};

/// What the anchors of one plan share.
struct AnchorContext {
  int index_bytes;
  const Buffers& buffers;
  HostExprs& host;
  bool allows_tf32;  ///< float32 may go to the tensor cores, with its operands rounded
  std::map<const void*, program::Buffer> shared{};
};

struct AnchorLaunch {
  std::string label;
  std::string entry;
  std::string header;            ///< below kernels/
  std::string further_header{};  ///< for an operand that needs one
  Lines config;                  ///< the members of `struct Config`, beside `Index` and `Element`
  Lines body;
  Index blocks;
  int threads;
  int cluster = 1;
  Index shared_bytes = 0;             ///< dynamic
  int blocks_per_multiprocessor = 0;  ///< for `__launch_bounds__`; 0 for no promise
  program::Targets targets{};
};

class Versions {
 public:
  Versions(AnchorContext& context, DType dtype, Constants constants = {})
      : context_(context), dtype_(dtype), constants_(constants) {}

  /// Has `write` launch the version for the sizes at which `when` holds and no earlier version applies, if there can be
  /// any. The functors and tensor maps that it asks for add conditions of their own.
  void add(Index when, const std::function<void()>& write);
  /// Has `write` launch a kernel that fills a buffer, once for each `key` in the whole plan and ahead of all versions.
  /// Call it outside `add`.
  program::Buffer once(const void* key, const std::function<program::Buffer()>& write);

  // For `write`. Each gives text that stands for it in the body of the next launch.
  std::string index(Index size) { return parameters().index(size); }
  std::string divider(Index size) { return parameters().divider(size); }
  /// With `in_vectors`, the version applies only if the operand's rows start at multiples of 16 bytes.
  std::string pointer(const Operand& operand, bool in_vectors);
  /// The same for vectors of `lanes` elements.
  std::string pointer_to_runs(const Operand& operand, int lanes);
  std::string pointer(const std::string& type, const program::Buffer& buffer);
  /// The operand's `axes`, from the one with unit stride outwards, with these `sizes`. An axis with a stride of 0 gets
  /// the size 1. Float32 arrives rounded to TF32. Gives a `const og::hopper::TensorMap*`.
  std::string tensor_map(const Operand& operand, const std::vector<VarId>& axes, const Shape& sizes,
                         const std::vector<int>& box, int swizzle_bytes);
  /// These give a value of the functor, and `decltype` its type. Equal functors of one launch have one type.
  std::string epilogue(const AnchoredKernel::Part& part, int lanes);
  std::string windows(Value formula, Index depth, int lanes);
  std::string score(const Attention& attention, int lanes);
  std::string state(const Attention& attention, int lanes);

  /// A buffer that takes room only where the version applies.
  program::Buffer scratch(Index bytes) { return context_.buffers.add_scratch(when_ * bytes); }
  [[nodiscard]] bool is_tf32() const { return context_.allows_tf32 && dtype_ == DType::Float32; }
  [[nodiscard]] Memory memory(int tensor) const { return context_.buffers.find(tensor); }
  /// Whether it may be read before the kernel ahead has ended.
  [[nodiscard]] bool is_weight(const Operand& operand) const { return memory(operand.tensor).is_weight; }
  [[nodiscard]] Expr on_host(Index size) const { return context_.host(size); }
  void require_vectors(const Operand& operand);

  void launch(const AnchorLaunch& launch);
  void call(const std::string& label, program::LibraryCall call);

  [[nodiscard]] KernelVersions finish() && { return std::move(result_); }

 private:
  Parameters& parameters();
  [[nodiscard]] FunctorStyle style(int lanes) const { return {context_.index_bytes, lanes, constants_}; }
  void require_vectors(const Operand& operand, int lanes);
  std::string adopt(const std::string& kind, const Functor& functor);

  AnchorContext& context_;
  DType dtype_;
  Constants constants_;
  KernelVersions result_{.unserved = 1};
  std::vector<Index> served_;  ///< by each version so far. The algebra does not see that `x * negate(x)` is 0
  // Of the version being written.
  Index when_ = 1;
  Index conditions_ = 1;
  std::vector<Emitted> emitted_;
  std::map<int, int> alignments_;
  // Of the launch being written.
  std::optional<Parameters> parameters_;
  std::vector<std::pair<std::string, Lines>> functors_;
};

/// With `Tier::Plain` and `Effort::Scalar` there is one version, for all sizes. The others leave out those that need
/// it.
KernelVersions anchor_versions(const AnchoredKernel& kernel, Tier tier, Effort effort, AnchorContext& context);

/// Whether `Tier::Hopper` leaves the anchor to cuBLASLt where TF32 is allowed. In that type, wgmma cannot transpose.
bool needs_library_for_tf32(const Anchor& anchor);
/// Whether the tensor cores can take the attention's heads, in TF32 if it is float32.
bool heads_suit_tensor_cores(const Anchor& attention);

// One for each file of this folder.
void add_product_versions(const AnchoredKernel& kernel, Tier tier, Effort effort, Versions& versions);
void add_depthwise_versions(const AnchoredKernel& kernel, Effort effort, Versions& versions);
void add_attention_versions(const AnchoredKernel& kernel, Tier tier, Versions& versions);

}  // namespace opgraft::compiler
