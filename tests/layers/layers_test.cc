// Keeps the source tree in shape: includes point one way, folders stay small, and every mutex is
// one that the lock analysis understands.

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/system/file.h"
#include "base/text.h"
#include "base/units.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;

// The lowest first. A file is in the layer with the longest prefix of its path, and may include
// files of that layer and of those before it.
constexpr auto kLayers = std::to_array<std::string_view>({
    "base/",
    "tables/",
    "kernels/",
    "cache/",
    "backends/",
    "engine/sharding/shard_plan.",  // A version is loaded according to its plan.
    "engine/model/",
    "engine/request/",
    "engine/batching/",
    "engine/sharding/",
    "engine/",
    "scoring/",
    "scoring/onnx/",
    "lifecycle/",
    "proto/",
    "client/",
    "server/net/",
    "server/limits/",
    "server/metrics/",
    "server/rpc/",
    "server/channels/",
    "server/protocols/",
    "server/",
    "config/",
    "loadtest/workload/",
    "loadtest/verify/",
    "loadtest/report/",
    "loadtest/driver/",
    "loadtest/",
    "cli/",
    "benchmarks/",
    "tests/",
});

constexpr size_t kMaxFilesInFolder = 22;

// Each file's text, by its path.
using Sources = std::map<std::string, std::string>;

// Returns -1 for a path that is in no layer, such as a library's header.
int LayerOf(std::string_view path) {
  // The client's public headers and the generated ones are included as "hotrow/...".
  if (path.starts_with("hotrow/")) path = path.ends_with(".pb.h") ? "proto/" : "client/";
  int layer = -1;
  for (int i = 0; i < std::ssize(kLayers); ++i) {
    if (path.starts_with(kLayers[i]) && (layer < 0 || kLayers[i].size() > kLayers[layer].size()))
      layer = i;
  }
  return layer;
}

bool IsCpp(const fs::path& file) {
  return std::ranges::count(std::array{".h", ".cc", ".cu", ".cuh"}, file.extension()) > 0;
}

// The C++ and Python files in every top-level folder that the root CMakeLists.txt builds.
Sources ReadSources() {
  Sources sources;
  for (const fs::directory_entry& folder : fs::directory_iterator(".")) {
    if (!exists(folder.path() / "CMakeLists.txt")) continue;
    for (const auto& entry : fs::recursive_directory_iterator(folder.path().filename())) {
      const fs::path& file = entry.path();
      if (IsCpp(file) || file.extension() == ".py") sources[file] = Must(ReadFile(file, kMiB));
    }
  }
  return sources;
}

std::vector<std::string> LayerFaults(const Sources& sources) {
  constexpr std::string_view kInclude = "#include \"";
  std::vector<std::string> faults;
  for (const auto& [path, text] : sources) {
    if (LayerOf(path) < 0) faults.push_back(path + " is in no layer");
    for (std::string_view line : Split(text, '\n')) {
      if (!line.starts_with(kInclude)) continue;
      line.remove_prefix(kInclude.size());
      const std::string_view included = line.substr(0, line.find('"'));
      if (LayerOf(included) > LayerOf(path) || included.starts_with(".."))
        faults.push_back(fmt::format("{} includes {}", path, included));
    }
  }
  return faults;
}

TEST(Layers, EveryIncludePointsDown) {
  const Sources sources = ReadSources();
  ASSERT_TRUE(sources.contains("engine/engine.h"));
  EXPECT_THAT(LayerFaults(sources), IsEmpty());
}

TEST(Layers, AnIncludeThatPointsUpIsFound) {
  EXPECT_THAT(LayerFaults({{"cache/a.h", "#include \"base/log.h\"\n#include \"hotrow/client.h\""},
                           {"engine/batching/a.cc", "#include \"engine/engine.h\"  // A comment."},
                           {"engine/b.cc", "#include \"engine/batching/batcher.h\""},
                           {"new/a.h", ""},
                           {"tables/a.h", "#include \"../cli/commands.h\""}}),
              ElementsAre("cache/a.h includes hotrow/client.h",
                          "engine/batching/a.cc includes engine/engine.h", "new/a.h is in no layer",
                          "tables/a.h includes ../cli/commands.h"));
}

TEST(Layers, NoFolderIsCrowded) {
  std::map<std::string, size_t> counts;
  for (const auto& [path, text] : ReadSources()) ++counts[fs::path(path).parent_path()];
  for (const auto& [folder, count] : counts) EXPECT_LE(count, kMaxFilesInFolder) << folder;
}

TEST(Layers, TheProductUsesOnlyAnnotatedMutexes) {
  for (const auto& [path, text] : ReadSources()) {
    if (path.starts_with("tests/") || path == "base/threads/mutex.h") continue;
    EXPECT_THAT(text, testing::Not(testing::ContainsRegex("std::[a-z_]*mutex|NO_THREAD_SAFETY")))
        << path;
  }
}

}  // namespace
}  // namespace hotrow::test
