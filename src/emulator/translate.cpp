#include "emulator/translate.hpp"

#include <algorithm>
#include <regex>

namespace opgraft::emulator {
namespace {

std::string translate_shared(std::string line) {
  // `__shared__` becomes `static`, which may not be repeated or come before `alignas`.
  static const std::regex already_static(R"(\bstatic\s+__shared__|__shared__\s+static\b)");
  static const std::regex aligned(R"(__shared__\s+alignas\b)");
  static const std::regex dynamic(
      R"(\bextern\s+__shared__\s+(?:__align__\s*\(.*?\)\s+)?([^;]*?)\s*\b(\w+)\s*\[\s*\]\s*;)");
  line = std::regex_replace(line, already_static, "__shared__");
  line = std::regex_replace(line, aligned, "__shared__ __align__");
  return std::regex_replace(line, dynamic, "auto* const $2 = reinterpret_cast<$1*>(opgraft_dynamic_shared);");
}

/// Drops the headers that the prelude stands in for, and takes libcu++'s from the host's library.
std::string translate_include(const std::string& line) {
  static const std::regex libcudacxx(R"((#\s*include\s*[<"])cuda/std/)");
  static const std::regex provided(
      R"(#\s*include\s*[<"](cuda(_fp16|_bf16|_runtime|_runtime_api)?\.h|device_launch_parameters\.h|)"
      R"(vector_(types|functions)\.h|math_constants\.h|c(math|assert|stdint|stdio|stdlib|string)|)"
      R"(algorithm|(math|assert|stdint|stdio|stdlib|string)\.h)[>"])");
  return std::regex_replace(std::regex_replace(line, libcudacxx, "$1"), provided, "");
}

/// Generated source uses neither of these, and is spared the time that they take to compile.
std::string extra_headers(std::string_view source) {
  const auto has = [&](std::string_view word) { return source.find(word) != std::string_view::npos; };
  if (has("cuda_fp16") || has("cuda_bf16") || has("__half") || has("nv_bfloat16")) return "#include \"half.hpp\"\n";
  return has("namespace og {") ? "" : "#include \"standard.hpp\"\n";
}

}  // namespace

std::string translate(std::string_view source, const std::string& entry) {
  std::string file = "#include \"cuda.hpp\"\n" + extra_headers(source) + "#line 1 \"kernel.cu\"\n";
  while (!source.empty()) {
    const std::string_view line = source.substr(0, std::min(source.find('\n'), source.size() - 1) + 1);
    source.remove_prefix(line.size());
    if (line.find("__shared__") != std::string_view::npos) {
      file += translate_shared(std::string(line));
    } else if (line.find("include") != std::string_view::npos) {
      file += translate_include(std::string(line));
    } else {
      file += line;
    }
  }
  return file + "\nOPGRAFT_ENTRY(" + entry + ")\n";
}

std::optional<unsigned> launch_bound(std::string_view source, const std::string& entry) {
  static constexpr std::string_view kKeyword = "__launch_bounds__";
  static const std::regex declaration(R"(\s*\(\s*(\d{1,4})\s*(?:,[^)]*)?\)\s*(?:void\s+)?(\w+))");
  for (std::size_t at = source.find(kKeyword); at != std::string_view::npos; at = source.find(kKeyword, at + 1)) {
    const std::string_view after = source.substr(at + kKeyword.size());
    std::cmatch match;
    if (std::regex_search(after.data(), after.data() + after.size(), match, declaration,
                          std::regex_constants::match_continuous) &&
        match[2] == entry) {
      return std::stoi(match[1]);
    }
  }
  return std::nullopt;
}

}  // namespace opgraft::emulator
