#include "runtime/cuda/image_choice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "opgraft/error.hpp"

namespace opgraft::runtime::cuda {
namespace {

using program::Image;

/// Machine code runs within its major version, and PTX on anything newer.
bool suits(const Image& image, int architecture) {
  return image.architecture <= architecture &&
         (image.kind == Image::Kind::Ptx || image.architecture / 10 == architecture / 10);
}

auto preference(const Image& image) { return std::pair(image.kind == Image::Kind::Cubin, image.architecture); }

std::string cuda_version(int driver) { return fmt::format("CUDA {}.{}", driver / 1000, driver % 1000 / 10); }

std::string architectures_of(const program::Module& module) {
  std::set<int> architectures;
  for (const Image& image : module.images) architectures.insert(image.architecture);
  std::string text;
  for (const int architecture : architectures) text += fmt::format("{}sm_{}", text.empty() ? "" : ", ", architecture);
  return text.empty() ? "no GPU" : text;
}

}  // namespace

const Image& choose_image(const program::Module& module, int architecture, int driver_version) {
  const Image* best = nullptr;
  std::optional<int> driver_needed;
  for (const Image& image : module.images) {
    if (!suits(image, architecture)) continue;
    if (image.min_driver > driver_version) {
      driver_needed = std::min(driver_needed.value_or(image.min_driver), image.min_driver);
    } else if (best == nullptr || preference(image) > preference(*best)) {
      best = &image;
    }
  }
  if (best != nullptr) return *best;
  if (driver_needed) {
    throw Error(fmt::format(
        "the graft needs a driver for {0}, but this driver is for {1}. Update the NVIDIA driver, or build the model "
        "again with --arch sm_{2} and the NVRTC of {1}",
        cuda_version(*driver_needed), cuda_version(driver_version), architecture));
  }
  throw Error(
      fmt::format("the graft was built for {0}, but this GPU is sm_{1}. Build the model again with --arch sm_{1}",
                  architectures_of(module), architecture));
}

}  // namespace opgraft::runtime::cuda
