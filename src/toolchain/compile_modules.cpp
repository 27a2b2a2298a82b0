#include "toolchain/compile_modules.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "opgraft/error.hpp"

namespace opgraft::toolchain {
namespace {

using program::Image;

struct Job {
  const std::string* source;
  int architecture;
  DeviceCode code;
};

void require_supported(const std::set<int>& architectures, const Nvrtc& nvrtc) {
  const std::vector<int> supported = nvrtc.architectures();
  for (const int architecture : architectures) {
    if (std::ranges::count(supported, architecture) == 0) {
      throw Error(fmt::format("NVRTC {}.{} cannot compile for sm_{}. Choose from sm_{}.", nvrtc.version().major,
                              nvrtc.version().minor, architecture, fmt::join(supported, ", sm_")));
    }
  }
}

DeviceCode compile_cached(const std::string& source, int architecture, const Nvrtc& nvrtc, const Cache& cache) {
  const std::string command = fmt::format("nvrtc {}.{} {}", nvrtc.version().major, nvrtc.version().minor,
                                          fmt::join(nvrtc.options(architecture), " "));
  const Cache::Key key({command, source});

  // An entry is the PTX, which is text, then a zero byte, then the cubin.
  if (const auto entry = cache.find(key)) {
    const std::size_t zero = entry->find('\0');
    return {.cubin = entry->substr(zero + 1), .ptx = entry->substr(0, zero)};
  }
  DeviceCode code = nvrtc.compile(source, architecture);
  cache.store(key, code.ptx + '\0' + code.cubin);
  return code;
}

}  // namespace

void compile_modules(std::span<program::Module* const> modules, std::span<const int> architectures, const Nvrtc& nvrtc,
                     const Cache& cache, const Progress& progress) {
  const std::set<int> targets(architectures.begin(), architectures.end());
  require_supported(targets, nvrtc);

  std::vector<Job> jobs;
  std::map<std::string_view, std::size_t> first_job;
  for (const program::Module* module : modules) {
    if (!first_job.emplace(module->source, jobs.size()).second) continue;
    for (const int architecture : targets) jobs.push_back({.source = &module->source, .architecture = architecture});
  }
  const auto compile = [&](std::size_t index) {
    Job& job = jobs[index];
    job.code = compile_cached(*job.source, job.architecture, nvrtc, cache);
  };
  run_in_parallel(jobs.size(), compile, progress);

  // Any driver of the same major version loads a cubin, but PTX needs one that knows its exact version.
  const int cubin_driver = 1000 * nvrtc.version().major;
  const int ptx_driver = cubin_driver + 10 * nvrtc.version().minor;
  for (program::Module* module : modules) {
    module->images.clear();
    for (const Job& job : std::span(jobs).subspan(first_job.at(module->source), targets.size())) {
      module->images.push_back({Image::Kind::Cubin, job.architecture, cubin_driver, job.code.cubin});
      module->images.push_back({Image::Kind::Ptx, job.architecture, ptx_driver, job.code.ptx});
    }
  }
}

}  // namespace opgraft::toolchain
