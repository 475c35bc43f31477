#include "base/system/resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <ctime>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/system/file.h"
#include "base/text.h"
#include "base/units.h"

namespace hotrow {
namespace {

namespace fs = std::filesystem;

std::atomic<size_t> promised_bytes = 0;

Duration ReadClock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

// A missing file reads as empty: it sets no limit.
std::string Contents(const fs::path& path) { return ReadFile(path, kMiB).value_or(""); }

// Nothing for "max" and "-1", which is how the two versions write "no limit".
std::optional<size_t> Word(const fs::path& path, size_t index = 0) {
  const std::string text = Contents(path);
  const std::vector<std::string_view> words = Split(Trim(text), ' ');
  return index < words.size() ? ParseNumber<size_t>(words[index]) : std::nullopt;
}

// Reads a line such as "RssAnon:  1234 kB".
std::optional<size_t> BytesIn(const fs::path& path, std::string_view field) {
  const std::string text = Contents(path);
  for (const std::string_view line : Split(text, '\n')) {
    if (!line.starts_with(field)) continue;
    const auto kibibytes = ParseNumber<size_t>(Split(Trim(line.substr(field.size())), ' ')[0]);
    if (kibibytes) return *kibibytes * kKiB;
  }
  return std::nullopt;
}

std::optional<double> Ratio(std::optional<size_t> quota, std::optional<size_t> period) {
  if (!quota || !period || *period == 0) return std::nullopt;
  return static_cast<double>(*quota) / static_cast<double>(*period);
}

template <typename T>
void Tighten(std::optional<T>& limit, std::optional<T> other) {
  if (other && (!limit || *other < *limit)) limit = other;
}

void TightenFrom(const fs::path& group, CgroupLimits& limits) {
  Tighten(limits.cpus, Ratio(Word(group / "cpu.max", 0), Word(group / "cpu.max", 1)));
  Tighten(limits.cpus, Ratio(Word(group / "cpu.cfs_quota_us"), Word(group / "cpu.cfs_period_us")));
  Tighten(limits.memory_bytes, Word(group / "memory.max"));
  Tighten(limits.memory_bytes, Word(group / "memory.limit_in_bytes"));
}

}  // namespace

CgroupLimits ReadCgroupLimits(const fs::path& root) {
  CgroupLimits limits;
  const std::string memberships = Contents(root / "proc/self/cgroup");
  for (const std::string_view line : Split(memberships, '\n')) {
    // "id:controllers:path". Version 2 names no controllers, and the path may hold colons.
    const std::vector<std::string_view> fields = Split(line, ':');
    if (fields.size() < 3) continue;
    const fs::path path = line.substr(fields[0].size() + fields[1].size() + 2);

    // A container may have its own group mounted at the top, so the top counts too.
    fs::path group = root / "sys/fs/cgroup" / fields[1];
    TightenFrom(group, limits);
    for (const fs::path& step : path.relative_path()) TightenFrom(group /= step, limits);
  }
  return limits;
}

size_t UsableCpus(const CgroupLimits& limits) {
  cpu_set_t mask;
  size_t cpus = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask)
                                                              : std::thread::hardware_concurrency();
  if (limits.cpus) cpus = std::min(cpus, static_cast<size_t>(std::ceil(*limits.cpus)));
  return std::max<size_t>(cpus, 1);
}

size_t UsableMemory(const CgroupLimits& limits) {
  const auto physical = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(physical, limits.memory_bytes.value_or(physical));
}

// Pages of files are not counted as used, since the kernel can drop them.
size_t SpareMemory(const fs::path& root) {
  const size_t usable = UsableMemory(ReadCgroupLimits(root));
  const size_t used = BytesIn(root / "proc/self/status", "RssAnon:").value_or(0) +
                      BytesIn(root / "proc/self/status", "RssShmem:").value_or(0);
  const size_t available = BytesIn(root / "proc/meminfo", "MemAvailable:").value_or(usable);
  const auto less = [](size_t from, size_t amount) { return from - std::min(from, amount); };
  const size_t margin = usable / 10;
  return less(std::min(less(usable, used + margin), less(available, std::min(margin, 256 * kMiB))),
              promised_bytes);
}

void PromisedMemory::Set(size_t bytes) { promised_bytes += bytes - std::exchange(bytes_, bytes); }

Duration ProcessCpuTime() { return ReadClock(CLOCK_PROCESS_CPUTIME_ID); }
Duration ThreadCpuTime() { return ReadClock(CLOCK_THREAD_CPUTIME_ID); }

}  // namespace hotrow
