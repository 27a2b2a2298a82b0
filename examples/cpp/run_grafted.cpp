// Runs a model from C++, with the library for grafts or with one built with the SDK, and prints its first output.
// The inputs are float32. Input k gets 0, 1, 2, ... divided by k + 1, and dynamic axes get size 2.
//
//   run_grafted libonnxruntime.so libopgraft_onnxruntime.so grafted.onnx
//   run_grafted libonnxruntime.so libcustom_op.so custom_op_test.onnx
//
// Only the call of RegisterCustomOpsLibrary_V2 is particular to opgraft.
#include <onnxruntime_c_api.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

namespace {

const OrtApi* ort = nullptr;

/// The function `name` of the library at `path`. ORTCHAR_T is wchar_t on Windows, and char elsewhere.
template <typename Function>
Function* function_in(const ORTCHAR_T* path, const std::string& name) {
#ifdef _WIN32
  const HMODULE library = LoadLibraryW(path);
  void* const address = library != nullptr ? reinterpret_cast<void*>(GetProcAddress(library, name.c_str())) : nullptr;
  if (address == nullptr) throw std::system_error(GetLastError(), std::system_category(), "cannot load " + name);
#else
  void* const library = dlopen(path, RTLD_NOW);
  void* const address = library != nullptr ? dlsym(library, name.c_str()) : nullptr;
  if (address == nullptr) throw std::runtime_error(dlerror());
#endif
  return reinterpret_cast<Function*>(address);
}

/// Opened by path, so that the copy inside a Python package serves. A program that links to ONNX Runtime simply calls
/// OrtGetApiBase.
const OrtApi* open_onnxruntime(const ORTCHAR_T* path) {
  const OrtApi* const api = function_in<decltype(OrtGetApiBase)>(path, "OrtGetApiBase")()->GetApi(18);
  if (api == nullptr) throw std::runtime_error("ONNX Runtime 1.18 or newer is needed");
  return api;
}

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

void check(OrtStatus* status) {
  if (const Owned<OrtStatus> failure{status, ort->ReleaseStatus})
    throw std::runtime_error(ort->GetErrorMessage(status));
}

/// Calls a function whose last parameter receives a new object.
template <typename T>
Owned<T> make(void (*release)(T*), auto create, auto... arguments) {
  T* object = nullptr;
  check(create(arguments..., &object));
  return {object, release};
}

void add_cuda_if_available(OrtSessionOptions* options) {
  try {
    check(ort->SetCurrentGpuDeviceId(0));
    const auto cuda = make(ort->ReleaseCUDAProviderOptions, ort->CreateCUDAProviderOptions);
    check(ort->SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda.get()));
  } catch (const std::runtime_error& error) {
    std::cerr << "No CUDA provider: " << error.what() << '\n';
  }
}

std::vector<std::int64_t> input_shape(const OrtSession* session, std::size_t index) {
  const auto type = make(ort->ReleaseTypeInfo, ort->SessionGetInputTypeInfo, session, index);
  const OrtTensorTypeAndShapeInfo* tensor = nullptr;
  check(ort->CastTypeInfoToTensorInfo(type.get(), &tensor));
  if (tensor == nullptr) throw std::runtime_error("the model's input is not a tensor");
  std::size_t rank = 0;
  check(ort->GetDimensionsCount(tensor, &rank));
  std::vector<std::int64_t> shape(rank);
  check(ort->GetDimensions(tensor, shape.data(), rank));
  std::ranges::replace(shape, -1, 2);
  return shape;
}

template <typename T>
std::span<T> elements(OrtValue* value) {
  const auto tensor = make(ort->ReleaseTensorTypeAndShapeInfo, ort->GetTensorTypeAndShape, value);
  std::size_t count = 0;
  void* data = nullptr;
  check(ort->GetTensorShapeElementCount(tensor.get(), &count));
  check(ort->GetTensorMutableData(value, &data));
  return {static_cast<T*>(data), count};
}

void print(const std::string& name, OrtValue* value) {
  const auto tensor = make(ort->ReleaseTensorTypeAndShapeInfo, ort->GetTensorTypeAndShape, value);
  ONNXTensorElementDataType type{};
  check(ort->GetTensorElementType(tensor.get(), &type));
  std::cout << name << " =";
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
    for (const float element : elements<float>(value)) std::cout << ' ' << element;
  } else if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32) {
    for (const std::int32_t element : elements<std::int32_t>(value)) std::cout << ' ' << element;
  } else {
    throw std::runtime_error("the model's output is neither float32 nor int32");
  }
  std::cout << '\n';
}

void run_and_print(OrtSession* session) {
  OrtAllocator* allocator = nullptr;
  check(ort->GetAllocatorWithDefaultOptions(&allocator));
  const auto name = [&](auto get_name, std::size_t index) {
    char* text = nullptr;
    check(get_name(session, index, allocator, &text));
    std::string copy = text;
    check(ort->AllocatorFree(allocator, text));
    return copy;
  };

  std::size_t count = 0;
  check(ort->SessionGetInputCount(session, &count));
  std::vector<std::string> names(count);
  std::vector<Owned<OrtValue>> values;
  std::vector<const char*> inputs;
  std::vector<const OrtValue*> feeds;
  for (std::size_t index = 0; index < count; ++index) {
    const std::vector<std::int64_t> shape = input_shape(session, index);
    values.push_back(make(ort->ReleaseValue, ort->CreateTensorAsOrtValue, allocator, shape.data(), shape.size(),
                          ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT));
    float next = 0;
    for (float& element : elements<float>(values.back().get())) element = next++ / static_cast<float>(index + 1);
    names[index] = name(ort->SessionGetInputName, index);
    inputs.push_back(names[index].c_str());
    feeds.push_back(values.back().get());
  }

  const std::string output_name = name(ort->SessionGetOutputName, 0);
  const char* const outputs = output_name.c_str();
  const auto output =
      make(ort->ReleaseValue, ort->Run, session, nullptr, inputs.data(), feeds.data(), count, &outputs, 1);
  print(output_name, output.get());
}

void run(const ORTCHAR_T* opgraft_path, const ORTCHAR_T* model_path) {
  // The environment comes first so that it goes last: it unloads the provider whose code the options still refer to.
  const auto environment = make(ort->ReleaseEnv, ort->CreateEnv, ORT_LOGGING_LEVEL_WARNING, "example");
  const auto options = make(ort->ReleaseSessionOptions, ort->CreateSessionOptions);
  add_cuda_if_available(options.get());

  check(ort->RegisterCustomOpsLibrary_V2(options.get(), opgraft_path));

  const auto session = make(ort->ReleaseSession, ort->CreateSession, environment.get(), model_path, options.get());
  run_and_print(session.get());

  auto* const launch_count = function_in<std::uint64_t()>(opgraft_path, "opgraft_launch_count");
  if (launch_count() > 0) {
    std::cout << "Kernels that opgraft launched: " << launch_count() << '\n';
  } else {
    std::cout << "opgraft launched no kernel: the model's own function ran.\n";
  }
}

}  // namespace

#ifdef _WIN32
int wmain(int argc, wchar_t** argv) {
#else
int main(int argc, char** argv) {
#endif
  if (argc != 4) {
    std::cerr << "usage: run_grafted libonnxruntime.so libopgraft_onnxruntime.so grafted.onnx\n";
    return 2;
  }
  try {
    ort = open_onnxruntime(argv[1]);
    run(argv[2], argv[3]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
