#include "runtime/faults.hpp"

#include <exception>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <string_view>
#include <utility>
#include <vector>

namespace opgraft::runtime {
namespace {

thread_local std::uint64_t session_tag = 0;

struct Sources {
  // MinGW sets a shared mutex up at its first use, and of two threads that race to that, one goes on without the lock.
  Sources() { const std::scoped_lock first_use(mutex); }

  std::shared_mutex mutex;
  std::map<std::uint64_t, std::vector<const FaultSource::Take*>> by_tag;
};

Sources& sources() {
  static auto& instance = *new Sources;  // never destroyed: sessions may outlive static objects
  return instance;
}

void append_faults(const std::vector<const FaultSource::Take*>& takers, std::string& lines) {
  for (const FaultSource::Take* take : takers) {
    if (const auto fault = (*take)()) lines.append(lines.empty() ? "" : "\n").append(*fault);
  }
}

std::string take_lines(std::uint64_t tag) {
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

}  // namespace

void set_session_tag(std::uint64_t tag) { session_tag = tag; }

std::size_t take_faults(std::uint64_t tag, char* message, std::size_t capacity) noexcept {
  const auto report = [&](std::string_view text) {
    if (capacity > 0) message[text.copy(message, capacity - 1)] = '\0';
    return text.size();
  };
  try {
    return report(take_lines(tag));
  } catch (const std::exception& error) {
    return report(error.what());
  }
}

FaultSource::FaultSource(Take take) : tag_(session_tag), take_(std::move(take)) {
  const std::scoped_lock lock(sources().mutex);
  sources().by_tag[tag_].push_back(&take_);
}

FaultSource::~FaultSource() {
  const std::scoped_lock lock(sources().mutex);
  const auto entry = sources().by_tag.find(tag_);
  std::erase(entry->second, &take_);
  if (entry->second.empty()) sources().by_tag.erase(entry);
}

}  // namespace opgraft::runtime
