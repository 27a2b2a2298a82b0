#include "hosts/onnxruntime/faults.hpp"

#include <map>
#include <mutex>
#include <shared_mutex>
#include <vector>

namespace opgraft::onnxruntime {
namespace {

thread_local std::uint64_t session_tag = 0;

struct Sources {
  std::shared_mutex mutex;
  std::map<std::uint64_t, std::vector<const Operator*>> by_tag;
};

Sources& sources() {
  static auto& instance = *new Sources;  // never destroyed: sessions may outlive static objects
  return instance;
}

void append_faults(const std::vector<const Operator*>& operators, std::string& lines) {
  for (const Operator* op : operators) {
    if (const auto fault = op->take_fault()) lines.append(lines.empty() ? "" : "\n").append(*fault);
  }
}

}  // namespace

void set_session_tag(std::uint64_t tag) { session_tag = tag; }

std::string take_faults(std::uint64_t tag) {
  Sources& all = sources();
  const std::shared_lock lock(all.mutex);
  std::string lines;
  if (tag == 0) {
    for (const auto& entry : all.by_tag) append_faults(entry.second, lines);
  } else if (const auto found = all.by_tag.find(tag); found != all.by_tag.end()) {
    append_faults(found->second, lines);
  }
  return lines;
}

FaultSource::FaultSource(const Operator& op) : tag_(session_tag), operator_(&op) {
  const std::scoped_lock lock(sources().mutex);
  sources().by_tag[tag_].push_back(operator_);
}

FaultSource::~FaultSource() {
  const std::scoped_lock lock(sources().mutex);
  const auto entry = sources().by_tag.find(tag_);
  std::erase(entry->second, operator_);
  if (entry->second.empty()) sources().by_tag.erase(entry);
}

}  // namespace opgraft::onnxruntime
