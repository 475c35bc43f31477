#include "lifecycle/version_policy.h"

#include <algorithm>

namespace hotrow {
namespace {

bool IsServable(const VersionStatus& version) { return version.published && version.loaded; }

// Whether a version is the default one, or is published with fewer than `keep` newer ones loaded.
bool IsWanted(const VersionStatus& version, size_t newer, const VersionOptions& options) {
  return version.number == options.default_version || (version.published && newer < options.keep);
}

std::optional<uint64_t> NextToUnload(std::span<const VersionStatus> versions,
                                     const VersionOptions& options) {
  // If every loaded version has been withdrawn, they all stay until another has been loaded.
  if (std::ranges::none_of(versions, IsServable)) return std::nullopt;
  size_t newer = 0;
  for (const VersionStatus& version : versions) {
    if (version.loaded && !IsWanted(version, newer, options)) return version.number;
    if (IsServable(version)) ++newer;
  }
  return std::nullopt;
}

}  // namespace

std::optional<VersionAction> NextAction(std::span<const VersionStatus> versions,
                                        const VersionOptions& options) {
  if (const std::optional<uint64_t> number = NextToUnload(versions, options))
    return VersionAction{VersionAction::kUnload, *number};
  std::vector<VersionStatus> missing = MissingVersions(versions, options);
  std::erase_if(missing, [](const VersionStatus& version) { return version.blocked; });
  if (missing.empty()) return std::nullopt;
  const bool lacks_default =
      std::ranges::count(missing, options.default_version, &VersionStatus::number) > 0;
  return VersionAction{VersionAction::kLoad,
                       lacks_default ? options.default_version : missing[0].number};
}

std::vector<VersionStatus> MissingVersions(std::span<const VersionStatus> versions,
                                           const VersionOptions& options) {
  std::vector<VersionStatus> missing;
  size_t newer = 0;
  for (const VersionStatus& version : versions) {
    if (version.published && (!version.loaded || version.outdated) &&
        IsWanted(version, newer, options))
      missing.push_back(version);
    if (IsServable(version)) ++newer;
  }
  return missing;
}

}  // namespace hotrow
