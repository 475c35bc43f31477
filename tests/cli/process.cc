#include "tests/cli/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "base/units.h"
#include "tests/support/client.h"
#include "tests/support/matchers.h"

namespace hotrow::test {

Process::Process(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), BuildFolder() / "hotrow");
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, dir_.Write("out", "").c_str(), O_WRONLY,
                                   0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, dir_.Write("err", "").c_str(), O_WRONLY,
                                   0);
  errno = posix_spawn(&pid_, argv[0], &actions, nullptr, argv.data(), environ);
  if (errno != 0) Must(ErrnoStatus(argv[0]));
  posix_spawn_file_actions_destroy(&actions);
}

Process::~Process() {
  if (pid_ == 0) return;
  Signal(SIGKILL);
  Wait();
}

void Process::Signal(int signal) const {
  if (pid_ == 0) return;
  kill(pid_, signal);
  // The process's threads run on for a moment after SIGSTOP.
  if (siginfo_t stopped{}; signal == SIGSTOP)
    waitid(P_PID, pid_, &stopped, WSTOPPED | WEXITED | WNOWAIT);
}

void Process::LimitDescriptors(size_t count) const {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = count;
  if (prlimit(pid_, RLIMIT_NOFILE, &limit, nullptr) != 0) Must(ErrnoStatus("prlimit"));
}

int Process::Wait() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::string Process::out() const { return Must(ReadFile(dir_.path() / "out", kGiB)); }
std::string Process::err() const { return Must(ReadFile(dir_.path() / "err", kGiB)); }

uint16_t Process::Port(const std::string& key) const {
  const auto has = [&](const char* text) { return err().find(text) != std::string::npos; };
  if (!Eventually([&] { return has("msg=ready") || has("hotrow: "); }) || !has("msg=ready")) {
    Must(Internal("the server did not start: {}", err()));
  }
  const std::string log = err();
  return static_cast<uint16_t>(std::stoi(log.substr(log.find(':', log.find(" " + key + "=")) + 1)));
}

size_t Process::Threads() const {
  size_t threads = 0;
  for (const auto& task : std::filesystem::directory_iterator(fmt::format("/proc/{}/task", pid_))) {
    const std::string name = ReadFile(task.path() / "comm", kKiB).value_or("");
    if (name.starts_with("hotrow") || name.starts_with("MHD")) ++threads;
  }
  return threads;
}

size_t Process::Status(const std::string& key, int base) const {
  const std::string status = Must(ReadFile(fmt::format("/proc/{}/status", pid_), kMiB));
  return std::stoul(status.substr(status.find(key + ":") + key.size() + 1), nullptr, base);
}

Finished Hotrow(std::vector<std::string> arguments) {
  Process process(std::move(arguments));
  const int code = process.Wait();
  return {code, process.out(), process.err()};
}

}  // namespace hotrow::test
