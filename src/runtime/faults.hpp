// Lets an application ask a library for its operators' faults. A host tells a kernel nothing about its session, so the
// application tags the thread that creates the session.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace opgraft::runtime {

void set_session_tag(std::uint64_t tag);

/// Takes the pending faults of the sources with this tag (of all, for 0), and writes them one to a line, as `snprintf`
/// would.
std::size_t take_faults(std::uint64_t tag, char* message, std::size_t capacity) noexcept;

/// While it lives, `take_faults` asks it, under the tag of the thread that made it.
class FaultSource {
 public:
  using Take = std::function<std::optional<std::string>()>;

  explicit FaultSource(Take take);
  FaultSource(const FaultSource&) = delete;
  FaultSource& operator=(const FaultSource&) = delete;
  ~FaultSource();

 private:
  std::uint64_t tag_;
  Take take_;
};

}  // namespace opgraft::runtime
