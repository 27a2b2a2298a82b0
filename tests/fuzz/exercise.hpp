#pragma once

#include "fuzz/target.hpp"
#include "opgraft/error.hpp"
#include "program/program.hpp"
#include "program/text.hpp"

namespace fuzz {

/// False when `work` throws `Error`, whose message must be fit for a host: one line of valid UTF-8.
bool succeeds(const auto& work) {
  try {
    work();
    return true;
  } catch (const opgraft::Error& error) {
    require(opgraft::program::printable(error.what()) == error.what(), "a message is printable");
    return false;
  }
}

/// Does with an accepted Program what the tools and hosts do: describes it, writes it, sizes it and runs it.
void exercise(const opgraft::program::Program& program);

}  // namespace fuzz
