// Checks our declarations against NVIDIA's headers, and calls our libraries through the classes of those headers.
#include <NvInferRuntime.h>
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "program/payload.hpp"
#include "program/sample_programs.hpp"

#define nvinfer1 ours  // both sets of declarations have the same names
#include "hosts/tensorrt/api.hpp"
#undef nvinfer1

using namespace nvinfer1;  // NOLINT(google-build-using-namespace)

namespace {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SAME_VALUE(type, our_name, their_name) \
  static_assert(sizeof(ours::type) == sizeof(type) && int(ours::type::our_name) == int(type::their_name))
#define SAME_SIZE(type) static_assert(sizeof(ours::type) == sizeof(type) && alignof(ours::type) == alignof(type))
#define SAME_MEMBER(type, our_name, their_name)                                 \
  static_assert(offsetof(ours::type, our_name) == offsetof(type, their_name) && \
                sizeof(ours::type::our_name) == sizeof(type::their_name))
#define SAME_SLOT(type, method) EXPECT_EQ(slot_of(&ours::type::method), slot_of(&type::method)) << #type "::" #method
// NOLINTEND(bugprone-macro-parentheses)

SAME_VALUE(DataType, Float, kFLOAT);
SAME_VALUE(DataType, Half, kHALF);
SAME_VALUE(DataType, Int8, kINT8);
SAME_VALUE(DataType, Int32, kINT32);
SAME_VALUE(DataType, Bool, kBOOL);
SAME_VALUE(DataType, UInt8, kUINT8);
SAME_VALUE(DataType, BFloat16, kBF16);
SAME_VALUE(DataType, Int64, kINT64);
SAME_VALUE(TensorFormat, Linear, kLINEAR);
SAME_VALUE(DimensionOperation, Sum, kSUM);
SAME_VALUE(DimensionOperation, Product, kPROD);
SAME_VALUE(DimensionOperation, Max, kMAX);
SAME_VALUE(DimensionOperation, Min, kMIN);
SAME_VALUE(DimensionOperation, Subtract, kSUB);
SAME_VALUE(DimensionOperation, Equal, kEQUAL);
SAME_VALUE(DimensionOperation, Less, kLESS);
SAME_VALUE(DimensionOperation, FloorDiv, kFLOOR_DIV);
SAME_VALUE(DimensionOperation, CeilDiv, kCEIL_DIV);
SAME_VALUE(PluginFieldType, Float32, kFLOAT32);
SAME_VALUE(PluginFieldType, Float64, kFLOAT64);
SAME_VALUE(PluginFieldType, Int8, kINT8);
SAME_VALUE(PluginFieldType, Int32, kINT32);
SAME_VALUE(PluginFieldType, Char, kCHAR);
SAME_VALUE(PluginFieldType, Bytes, kUNKNOWN);
SAME_VALUE(PluginFieldType, Int64, kINT64);
SAME_VALUE(PluginCapabilityType, Core, kCORE);
SAME_VALUE(PluginCapabilityType, Build, kBUILD);
SAME_VALUE(PluginCapabilityType, Runtime, kRUNTIME);
SAME_VALUE(TensorRTPhase, Build, kBUILD);
SAME_VALUE(TensorRTPhase, Runtime, kRUNTIME);
SAME_VALUE(APILanguage, Cpp, kCPP);
SAME_VALUE(ErrorCode, FailedExecution, kFAILED_EXECUTION);
static_assert(ours::kMaxDims == Dims::MAX_DIMS && ours::IErrorRecorder::kMaxLength == IErrorRecorder::kMAX_DESC_LENGTH);

SAME_SIZE(Dims);
SAME_MEMBER(Dims, rank, nbDims);
SAME_MEMBER(Dims, sizes, d);
SAME_SIZE(DimsExprs);
SAME_MEMBER(DimsExprs, rank, nbDims);
SAME_MEMBER(DimsExprs, sizes, d);
SAME_SIZE(PluginTensorDesc);
SAME_MEMBER(PluginTensorDesc, dims, dims);
SAME_MEMBER(PluginTensorDesc, type, type);
SAME_MEMBER(PluginTensorDesc, format, format);
SAME_MEMBER(PluginTensorDesc, scale, scale);
SAME_SIZE(DynamicPluginTensorDesc);
SAME_MEMBER(DynamicPluginTensorDesc, desc, desc);
SAME_MEMBER(DynamicPluginTensorDesc, min, min);
SAME_MEMBER(DynamicPluginTensorDesc, max, max);
SAME_MEMBER(DynamicPluginTensorDesc, opt, opt);
SAME_SIZE(PluginField);
SAME_MEMBER(PluginField, name, name);
SAME_MEMBER(PluginField, data, data);
SAME_MEMBER(PluginField, type, type);
SAME_MEMBER(PluginField, length, length);
SAME_SIZE(PluginFieldCollection);
SAME_MEMBER(PluginFieldCollection, count, nbFields);
SAME_MEMBER(PluginFieldCollection, fields, fields);
SAME_SIZE(InterfaceInfo);
SAME_MEMBER(InterfaceInfo, kind, kind);
SAME_MEMBER(InterfaceInfo, major, major);
SAME_MEMBER(InterfaceInfo, minor, minor);
SAME_SIZE(IExprBuilder);
SAME_SIZE(IPluginV3);
SAME_SIZE(IPluginV3OneCore);
SAME_SIZE(IPluginV3OneBuild);
SAME_SIZE(IPluginV3OneRuntime);
SAME_SIZE(IPluginCreatorV3One);

/// A pointer to a virtual method starts with its offset in the table, to which some processors add 1.
std::size_t slot_of(auto method) { return std::bit_cast<std::array<std::size_t, 2>>(method)[0] / sizeof(void*); }

/// Its method comes after all of the base's, so a method that a new release appends shows.
template <typename Base>
struct Extended : Base {
  virtual void end() = 0;
};

template <typename Ours, typename Theirs>
void expect_same_length() {
  EXPECT_EQ(slot_of(&Extended<Ours>::end), slot_of(&Extended<Theirs>::end)) << typeid(Theirs).name();
}

TEST(NvidiaHeaders, VirtualMethodsAreWhereWeDeclareThem) {
  std::printf("TensorRT %d.%d.%d\n", NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH);
  using apiv::VExprBuilder;
  SAME_SLOT(VExprBuilder, constant);
  SAME_SLOT(VExprBuilder, operation);
  SAME_SLOT(VExprBuilder, declareSizeTensor);
  SAME_SLOT(IVersionedInterface, getAPILanguage);
  SAME_SLOT(IVersionedInterface, getInterfaceInfo);
  SAME_SLOT(IErrorRecorder, reportError);
  SAME_SLOT(IPluginResourceContext, getErrorRecorder);
  SAME_SLOT(IPluginV3, getCapabilityInterface);
  SAME_SLOT(IPluginV3, clone);
  SAME_SLOT(IPluginV3OneCore, getPluginName);
  SAME_SLOT(IPluginV3OneCore, getPluginVersion);
  SAME_SLOT(IPluginV3OneCore, getPluginNamespace);
  SAME_SLOT(IPluginV3OneBuild, configurePlugin);
  SAME_SLOT(IPluginV3OneBuild, getOutputDataTypes);
  SAME_SLOT(IPluginV3OneBuild, getOutputShapes);
  SAME_SLOT(IPluginV3OneBuild, supportsFormatCombination);
  SAME_SLOT(IPluginV3OneBuild, getNbOutputs);
  SAME_SLOT(IPluginV3OneBuild, getWorkspaceSize);
  SAME_SLOT(IPluginV3OneBuild, getValidTactics);
  SAME_SLOT(IPluginV3OneBuild, getNbTactics);
  SAME_SLOT(IPluginV3OneBuild, getTimingCacheID);
  SAME_SLOT(IPluginV3OneBuild, getFormatCombinationLimit);
  SAME_SLOT(IPluginV3OneBuild, getMetadataString);
  SAME_SLOT(IPluginV3OneBuildV2, getAliasedInput);
  SAME_SLOT(IPluginV3OneRuntime, setTactic);
  SAME_SLOT(IPluginV3OneRuntime, onShapeChange);
  SAME_SLOT(IPluginV3OneRuntime, enqueue);
  SAME_SLOT(IPluginV3OneRuntime, attachToContext);
  SAME_SLOT(IPluginV3OneRuntime, getFieldsToSerialize);
  SAME_SLOT(IPluginCreatorV3One, createPlugin);
  SAME_SLOT(IPluginCreatorV3One, getFieldNames);
  SAME_SLOT(IPluginCreatorV3One, getPluginName);
  SAME_SLOT(IPluginCreatorV3One, getPluginVersion);
  SAME_SLOT(IPluginCreatorV3One, getPluginNamespace);
  expect_same_length<ours::IPluginV3, IPluginV3>();
  expect_same_length<ours::IPluginV3OneCore, IPluginV3OneCore>();
  expect_same_length<ours::IPluginV3OneBuild, IPluginV3OneBuild>();
  expect_same_length<ours::IPluginV3OneBuildV2, IPluginV3OneBuildV2>();
  expect_same_length<ours::IPluginV3OneRuntime, IPluginV3OneRuntime>();
  expect_same_length<ours::IPluginCreatorV3One, IPluginCreatorV3One>();
}

class Registry final : public IPluginRegistry {
 public:
  bool registerCreator(IPluginCreatorInterface& creator, const char* name_space) noexcept override {
    auto& named = dynamic_cast<IPluginCreatorV3One&>(creator);
    return creators.emplace(key(named.getPluginName(), named.getPluginVersion(), name_space), &creator).second;
  }
  IPluginCreatorInterface* getCreator(const char* name, const char* version, const char* name_space) noexcept override {
    const auto found = creators.find(key(name, version, name_space));
    return found == creators.end() ? nullptr : found->second;
  }
  bool deregisterCreator(const IPluginCreatorInterface& creator) noexcept override {
    return std::erase_if(creators, [&](const auto& entry) { return entry.second == &creator; }) > 0;
  }

  std::map<std::string, IPluginCreatorInterface*> creators;

 private:
  static std::string key(const std::string& name, const char* version, const char* name_space) {
    return name + "/" + version + "/" + name_space;
  }

  // A wrong slot would land in one of these.
  void setErrorRecorder(IErrorRecorder*) noexcept override { std::abort(); }
  IErrorRecorder* getErrorRecorder() const noexcept override { std::abort(); }
  bool isParentSearchEnabled() const override { std::abort(); }
  void setParentSearchEnabled(bool) override { std::abort(); }
  PluginLibraryHandle loadLibrary(const char*) noexcept override { std::abort(); }
  void deregisterLibrary(PluginLibraryHandle) noexcept override { std::abort(); }
  IPluginCreatorInterface* const* getAllCreators(int32_t*) const noexcept override { std::abort(); }
  IPluginResource* acquirePluginResource(const char*, IPluginResource*) noexcept override { std::abort(); }
  int32_t releasePluginResource(const char*) noexcept override { std::abort(); }
#if NV_TENSORRT_VERSION >= 101000
  IPluginCreatorInterface* const* getAllCreatorsRecursive(int32_t*) noexcept override { std::abort(); }
#endif
#if NV_TENSORRT_MAJOR == 10
  bool registerCreator(IPluginCreator&, const char*) noexcept override { std::abort(); }
  IPluginCreator* const* getPluginCreatorList(int32_t*) const noexcept override { std::abort(); }
  IPluginCreator* getPluginCreator(const char*, const char*, const char*) noexcept override { std::abort(); }
  bool deregisterCreator(const IPluginCreator&) noexcept override { std::abort(); }
#endif
} registry;

/// Spells out each expression.
class Speller final : public IExprBuilder, apiv::VExprBuilder {
 public:
  Speller() { mImpl = this; }
  ~Speller() override = default;

  const IDimensionExpr* named(std::string text) { return &expressions_.emplace_back(std::move(text)); }
  static const std::string& text(const IDimensionExpr* expr) { return dynamic_cast<const Spelt&>(*expr).text; }

 private:
  struct Spelt final : IDimensionExpr {
    explicit Spelt(std::string spelling) : text(std::move(spelling)) {}
    ~Spelt() override = default;
    std::string text;
  };

  const IDimensionExpr* constant(int64_t value) override { return named(std::to_string(value)); }
  const IDimensionExpr* operation(DimensionOperation op, const IDimensionExpr& a, const IDimensionExpr& b) override {
    const std::map<DimensionOperation, std::string> signs{
        {DimensionOperation::kSUM, "+"},   {DimensionOperation::kPROD, "*"},      {DimensionOperation::kMAX, " max "},
        {DimensionOperation::kSUB, "-"},   {DimensionOperation::kMIN, " min "},   {DimensionOperation::kLESS, "<"},
        {DimensionOperation::kEQUAL, "="}, {DimensionOperation::kFLOOR_DIV, "/"}, {DimensionOperation::kCEIL_DIV, "^"}};
    return named("(" + text(&a) + signs.at(op) + text(&b) + ")");
  }
  const IDimensionExpr* declareSizeTensor(int32_t output, const IDimensionExpr&, const IDimensionExpr& most) override {
    return named("output " + std::to_string(output) + " up to " + text(&most));
  }

  std::deque<Spelt> expressions_;
};

class Resources final : public IPluginResourceContext, public IErrorRecorder {
 public:
  std::string errors;

 private:
  IGpuAllocator* getGpuAllocator() const noexcept override { std::abort(); }
  IErrorRecorder* getErrorRecorder() const noexcept override { return const_cast<Resources*>(this); }
  bool reportError(ErrorCode code, ErrorDesc text) noexcept override {
    if (code == ErrorCode::kFAILED_EXECUTION) errors += text;
    return false;
  }
  int32_t getNbErrors() const noexcept override { std::abort(); }
  ErrorCode getErrorCode(int32_t) const noexcept override { std::abort(); }
  ErrorDesc getErrorDesc(int32_t) const noexcept override { std::abort(); }
  bool hasOverflowed() const noexcept override { std::abort(); }
  void clear() noexcept override { std::abort(); }
  RefCount incRefCount() noexcept override { return 1; }
  RefCount decRefCount() noexcept override { return 1; }
};

std::span<IPluginCreatorInterface* const> load_library(const char* path) {
  void* const library = dlopen(path, RTLD_NOW);
  reinterpret_cast<void (*)(ILoggerFinder*)>(dlsym(library, "setLoggerFinder"))(nullptr);
  int32_t count = 0;
  const auto* first =
      reinterpret_cast<IPluginCreatorInterface* const* (*)(int32_t&)>(dlsym(library, "getCreators"))(count);
  return {first, static_cast<std::size_t>(count)};
}

/// Also checks that the object describes itself as NVIDIA's class does.
template <typename Interface>
Interface& as(IVersionedInterface* object) {
  auto& found = dynamic_cast<Interface&>(*object);
  const InterfaceInfo given = found.getInterfaceInfo();
  const InterfaceInfo expected = found.Interface::getInterfaceInfo();
  EXPECT_STREQ(given.kind, expected.kind);
  EXPECT_EQ(std::pair(given.major, given.minor), std::pair(expected.major, expected.minor));
  EXPECT_EQ(found.getAPILanguage(), APILanguage::kCPP);
  return found;
}

template <typename Interface>
Interface& capability(IPluginV3& plugin, PluginCapabilityType type) {
  IPluginCapability* const object = plugin.getCapabilityInterface(type);
  auto& found = static_cast<Interface&>(*object);
  EXPECT_EQ(dynamic_cast<Interface*>(object), &found);
  EXPECT_STREQ(found.getInterfaceInfo().kind, found.Interface::getInterfaceInfo().kind);
  EXPECT_EQ(found.getInterfaceInfo().major, found.Interface::getInterfaceInfo().major);
  return found;
}

TEST(NvidiaHeaders, TheGraftLibraryRegistersItselfAndBuilds) {
  using opgraft::Expr;
  ASSERT_NE(dlopen(OPGRAFT_TEST_GRAFTS, RTLD_NOW), nullptr);
  auto& creator = as<IPluginCreatorV3One>(registry.creators.at("Graft255/1/dev.opgraft"));
  EXPECT_EQ(load_library(OPGRAFT_TEST_GRAFTS).size(), 256);
  EXPECT_EQ(registry.creators.count("Graft255/1/dev.opgraft"), 0);
  EXPECT_STREQ(creator.getFieldNames()->fields[0].name, "program");

  opgraft::program::Program program = opgraft::samples::increment();
  const Expr n = Expr::axis(0, 0);
  program.outputs[0].shape = {min(n + 1, n * 2), max(n - 3, less(n, 4)), ceil_div(n, 5), floor_div(6, n)};
  const std::string payload = write_payload(program);
  const PluginField field("program", payload.data(), PluginFieldType::kINT8, static_cast<int32_t>(payload.size()));
  const PluginFieldCollection fields{1, &field};
  const std::unique_ptr<IPluginV3> plugin(creator.createPlugin("n", &fields, TensorRTPhase::kBUILD));
  as<IPluginV3>(plugin.get());
  EXPECT_STREQ(capability<IPluginV3OneCore>(*plugin, PluginCapabilityType::kCORE).getPluginName(), "Graft255");

  auto& build = capability<IPluginV3OneBuildV2>(*plugin, PluginCapabilityType::kBUILD);
  Speller speller;
  const DimsExprs input{2, {speller.named("n"), speller.named("2")}};
  DimsExprs output{};
  ASSERT_EQ(build.getOutputShapes(&input, 1, nullptr, 0, &output, 1, speller), 0);
  std::vector<std::string> sizes;
  for (const IDimensionExpr* size : std::span(output.d, output.nbDims)) sizes.push_back(Speller::text(size));
  EXPECT_THAT(sizes, testing::ElementsAre("((n+1) min (n*2))", "((n-3) max (n<4))", "(n^5)", "(6/(n+(n=0)))"));

  const DynamicPluginTensorDesc tensor{
      {{2, {-1, 2}}, DataType::kFLOAT, TensorFormat::kLINEAR, 1}, {2, {1, 2}}, {2, {1LL << 32, 2}}, {2, {3, 2}}};
  EXPECT_TRUE(build.supportsFormatCombination(0, &tensor, 1, 1));
  EXPECT_EQ(build.getWorkspaceSize(&tensor, 1, &tensor, 1), 8ULL << 32U);
  EXPECT_EQ(build.getMetadataString(), std::string("opgraft Graft255 ") + build.getTimingCacheID());
  EXPECT_EQ(build.getAliasedInput(0), -1);
  EXPECT_EQ(build.getFormatCombinationLimit(), build.IPluginV3OneBuild::getFormatCombinationLimit());
}

TEST(NvidiaHeaders, AnSdkOperatorBuildsAndRuns) {
  auto& creator = as<IPluginCreatorV3One>(load_library(OPGRAFT_TEST_OPERATORS)[0]);
  const float threshold = 2;
  const PluginField field("threshold", &threshold, PluginFieldType::kFLOAT32, 1);
  const PluginFieldCollection fields{1, &field};
  const std::unique_ptr<IPluginV3> original(creator.createPlugin("n", &fields, TensorRTPhase::kBUILD));
  const std::unique_ptr<IPluginV3> plugin(original->clone());

  auto& build = capability<IPluginV3OneBuildV2>(*plugin, PluginCapabilityType::kBUILD);
  ASSERT_EQ(build.getNbOutputs(), 3);
  const DataType input_type = DataType::kFLOAT;
  std::array<DataType, 3> types{};
  ASSERT_EQ(build.getOutputDataTypes(types.data(), 3, &input_type, 1), 0);
  EXPECT_THAT(types, testing::ElementsAre(DataType::kFLOAT, DataType::kINT64, DataType::kINT32));
  Speller speller;
  const DimsExprs length{1, {speller.named("n")}};
  std::array<DimsExprs, 3> shapes{};
  ASSERT_EQ(build.getOutputShapes(&length, 1, nullptr, 0, shapes.data(), 3, speller), 0);
  EXPECT_EQ(Speller::text(shapes[1].d[0]), "output 2 up to (n max n)");
  EXPECT_EQ(shapes[2].nbDims, 0);
  const DynamicPluginTensorDesc range{{{1, {-1}}, input_type, TensorFormat::kLINEAR, 1}, {1, {0}}, {1, {4}}, {1, {2}}};
  const std::array<DynamicPluginTensorDesc, 3> unread{};
  ASSERT_EQ(build.configurePlugin(&range, 1, unread.data(), 3), 0);
  EXPECT_EQ(build.getWorkspaceSize(&range, 1, unread.data(), 3), 32);

  const auto runtime_of = [](const std::unique_ptr<IPluginV3>& one) -> IPluginV3OneRuntime& {
    return capability<IPluginV3OneRuntime>(*one, PluginCapabilityType::kRUNTIME);
  };
  const std::unique_ptr<IPluginV3> loaded(
      creator.createPlugin("", runtime_of(plugin).getFieldsToSerialize(), TensorRTPhase::kRUNTIME));
  Resources resources;
  const std::unique_ptr<IPluginV3> attached(runtime_of(loaded).attachToContext(&resources));
  IPluginV3OneRuntime& runtime = runtime_of(attached);

  const PluginTensorDesc input{{1, {4}}, input_type, TensorFormat::kLINEAR, 1};
  const std::array<PluginTensorDesc, 3> outputs{{{{1, {4}}, types[0]}, {{1, {4}}, types[1]}, {{0, {}}, types[2]}}};
  const std::array<float, 4> x{1, 5, 2, 3};
  std::array<float, 4> values{};
  std::array<int64_t, 4> positions{};
  int32_t count = 0;
  alignas(256) std::array<std::byte, 32> workspace{};
  const void* const source = x.data();
  const std::array<void*, 3> targets{values.data(), positions.data(), &count};
  ASSERT_EQ(runtime.setTactic(0), 0);
  ASSERT_EQ(runtime.onShapeChange(&input, 1, outputs.data(), 3), 0);
  ASSERT_EQ(runtime.enqueue(&input, outputs.data(), &source, targets.data(), workspace.data(), nullptr), 0);
  EXPECT_EQ(count, 2);
  EXPECT_THAT(values, testing::ElementsAre(5, 3, 0, 0));

  EXPECT_NE(runtime.enqueue(&input, outputs.data(), &source, targets.data(), nullptr, nullptr), 0);
  EXPECT_THAT(resources.errors, testing::HasSubstr("node 'n': it needs 32 bytes of scratch"));
}

}  // namespace

// This program exports them, and so stands in for TensorRT.
extern "C" [[gnu::visibility("default")]] IPluginRegistry* getPluginRegistry() noexcept { return &registry; }
extern "C" [[gnu::visibility("default")]] int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
