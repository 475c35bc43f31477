// Decides which version of a model to load or unload next. It is a pure function of what is
// published and what is loaded.
//
// A version is published once its folder has a file READY, and withdrawn when that is removed. The
// wanted versions are the default one, and the `keep` newest that are published and can be loaded.
// A version is unloaded only once those that replace it are loaded, so a model never goes without.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/model/model_options.h"

namespace hotrow {

struct VersionStatus {
  uint64_t number = 0;
  bool published = true;
  bool loaded = false;
  bool outdated = false;  // It is loaded, but a new copy should replace it.
  bool blocked = false;   // It failed to load, and should not be tried again yet.
};

struct VersionAction {
  enum Kind : uint8_t { kLoad, kUnload };

  bool operator==(const VersionAction&) const = default;

  Kind kind;
  uint64_t number;
};

// `versions` has the newest first. Unloading comes before loading, and the default version is
// loaded before any other. Returns nothing if there is nothing to do.
std::optional<VersionAction> NextAction(std::span<const VersionStatus> versions,
                                        const VersionOptions& options);

// The published versions that are not loaded, or not up to date, though they are wanted.
std::vector<VersionStatus> MissingVersions(std::span<const VersionStatus> versions,
                                           const VersionOptions& options);

}  // namespace hotrow
