#include "platform/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "opgraft/error.hpp"

namespace opgraft::platform {
namespace {

std::string read_to_end(int descriptor) {
  std::string text;
  std::array<char, 4096> buffer{};
  while (true) {
    const ssize_t count = read(descriptor, buffer.data(), buffer.size());
    if (count > 0) {
      text.append(buffer.data(), count);
    } else if (count == 0 || errno != EINTR) {
      return text;
    }
  }
}

bool exits_cleanly(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return false;
  }
  return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

}  // namespace

ProcessResult run_process(std::vector<std::string> command) {
  const auto cannot_start = [&](int code) {
    return Error("cannot run '" + command.front() + "': " + std::generic_category().message(code));
  };
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw cannot_start(errno);
  const auto [read_end, write_end] = ends;

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, write_end, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, write_end, STDERR_FILENO);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, words.front(), &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);

  close(write_end);
  std::string output = read_to_end(read_end);
  close(read_end);
  if (failure != 0) throw cannot_start(failure);
  return {.succeeded = exits_cleanly(child), .output = std::move(output)};
}

}  // namespace opgraft::platform
