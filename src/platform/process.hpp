// Linux only.
#pragma once

#include <string>
#include <vector>

namespace opgraft::platform {

struct ProcessResult {
  bool succeeded;
  std::string output;  ///< standard output and standard error, as they came
};

/// Runs `command`, whose first word is looked up on the PATH, with no shell. Throws `Error` when it cannot start.
ProcessResult run_process(std::vector<std::string> command);

}  // namespace opgraft::platform
