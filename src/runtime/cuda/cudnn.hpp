// The part of cuDNN 9 that we call, declared here so that building needs no cuDNN and the library links to none.
// tests/cpp/hosts/driver_declarations_test.cpp compares it with NVIDIA's header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace opgraft::runtime::cuda::cudnn {

using Status = int;
using Object = void*;  ///< a handle or a descriptor

inline constexpr Status kSuccess = 0;
inline constexpr Status kNotSupported = 3000;  ///< and the 999 after it, which give reasons

inline constexpr int kFloat = 0;
inline constexpr int kDouble = 1;
inline constexpr int kHalf = 2;
inline constexpr int kBFloat16 = 9;
inline constexpr int kDefaultMath = 0;  ///< allows TF32
inline constexpr int kTensorCoreMath = 1;
inline constexpr int kFmaMath = 3;
inline constexpr int kStandard = 0;
inline constexpr int kPersistent = 1;
inline constexpr int kPersistentSmall = 3;
inline constexpr int kRelu = 0;
inline constexpr int kTanh = 1;
inline constexpr int kLstm = 2;
inline constexpr int kGru = 3;
inline constexpr int kDoubleBias = 2;
inline constexpr int kOneDirection = 0;
inline constexpr int kLinearInput = 0;
inline constexpr int kPackedByStep = 1;
inline constexpr int kInference = 0;

/// X(our name, the library's symbol, parameters)
#define OPGRAFT_CUDNN_FUNCTIONS(X)                                                                            \
  X(create_handle, cudnnCreate, (Object*))                                                                    \
  X(destroy_handle, cudnnDestroy, (Object))                                                                   \
  X(set_stream, cudnnSetStream, (Object, Object))                                                             \
  X(create_tensor, cudnnCreateTensorDescriptor, (Object*))                                                    \
  X(destroy_tensor, cudnnDestroyTensorDescriptor, (Object))                                                   \
  X(set_tensor, cudnnSetTensorNdDescriptor, (Object, int, int, const int*, const int*))                       \
  X(create_network, cudnnCreateRNNDescriptor, (Object*))                                                      \
  X(destroy_network, cudnnDestroyRNNDescriptor, (Object))                                                     \
  X(set_network, cudnnSetRNNDescriptor_v8,                                                                    \
    (Object, int, int, int, int, int, int, int, int, int, int, int, int, Object, std::uint32_t))              \
  X(create_sequences, cudnnCreateRNNDataDescriptor, (Object*))                                                \
  X(destroy_sequences, cudnnDestroyRNNDataDescriptor, (Object))                                               \
  X(set_sequences, cudnnSetRNNDataDescriptor, (Object, int, int, int, int, int, const int*, void*))           \
  X(weight_bytes, cudnnGetRNNWeightSpaceSize, (Object, Object, std::size_t*))                                 \
  X(find_weights, cudnnGetRNNWeightParams,                                                                    \
    (Object, Object, int, std::size_t, const void*, int, Object, void**, Object, void**))                     \
  X(workspace_bytes, cudnnGetRNNTempSpaceSizes, (Object, Object, int, Object, std::size_t*, std::size_t*))    \
  X(forward, cudnnRNNForward,                                                                                 \
    (Object, Object, int, const int*, Object, const void*, Object, void*, Object, const void*, void*, Object, \
     const void*, void*, std::size_t, const void*, std::size_t, void*, std::size_t, void*))

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OPGRAFT_MEMBER(name, symbol, parameters) Status(*name) parameters = nullptr;
  OPGRAFT_CUDNN_FUNCTIONS(OPGRAFT_MEMBER)
#undef OPGRAFT_MEMBER
  const char* (*error_text)(Status) = nullptr;
};

}  // namespace opgraft::runtime::cuda::cudnn
