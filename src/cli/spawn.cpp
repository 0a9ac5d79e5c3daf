#include "cli/spawn.h"

#include <spawn.h>
#include <unistd.h>

#ifdef __APPLE__
extern char** environ;
#endif

namespace baton::cli {

int spawn(std::vector<std::string> command, std::optional<int> socket, pid_t& process) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (socket) {
    posix_spawn_file_actions_adddup2(&files, *socket, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, *socket, STDOUT_FILENO);
    // Ctrl-C then reaches only the head, which would else report a lost worker.
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  }
  const int error = posix_spawnp(&process, words[0], &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

}  // namespace baton::cli
