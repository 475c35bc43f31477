// The series that are read from the engine's own counters at each scrape, so that they cost
// requests nothing more.

#pragma once

#include <string>

#include "engine/engine.h"
#include "lifecycle/config_status.h"
#include "prometheus/registry.h"

namespace hotrow {

void AddServerState(prometheus::Registry& registry, const Engine& engine,
                    const ConfigStatus& config);
void AddModelState(prometheus::Registry& registry, const std::string& name,
                   const ModelSnapshot& model);

}  // namespace hotrow
