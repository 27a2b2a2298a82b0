// `trtexec --staticPlugins` and ONNX Runtime's TensorRT provider only open a library, and expect it to register itself.
#pragma once

#include <mutex>
#include <vector>

#include "hosts/tensorrt/api.hpp"

namespace opgraft::tensorrt {

using Creators = std::vector<nvinfer1::IPluginCreatorV3One*>;

class SelfRegistration {
 public:
  /// Adds the creators to the global registry of each TensorRT 10 or 11 that the process has loaded, and loads none.
  /// Names that are taken, as by another copy of this library, are left alone. With no TensorRT, `creators` is not
  /// called.
  explicit SelfRegistration(const Creators& (*creators)());

  /// `loadLibrary` opens the library too, and then refuses creators that are registered already.
  void withdraw();

 private:
  struct Entry {
    void* registry;
    nvinfer1::RegistrySlots slots;
    nvinfer1::IPluginCreatorV3One* creator;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace opgraft::tensorrt
