#include "engine/model_registry.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "fmt/ranges.h"

namespace hotrow {
namespace {

absl::Status NoSuchModel(std::string_view name, const Models& models) {
  std::vector<std::string_view> names;
  for (const auto& model : models) names.emplace_back(model->name());
  if (!name.empty()) return NotFound("unknown model {}; {}", Quote(name), Suggest(name, names));
  return InvalidArgument(
      "the request must name its model, since there are {}: {}; the server's default_model can "
      "choose one instead",
      names.size(), Printable(fmt::to_string(fmt::join(names, ", "))));
}

}  // namespace

void ModelRegistry::Replace(Models models, std::string default_model) {
  if (default_model.empty() && models.size() == 1) default_model = models[0]->name();
  const MutexLock lock(mutex_);
  models_.swap(models);
  default_model_.swap(default_model);
}

absl::StatusOr<std::shared_ptr<ModelState>> ModelRegistry::Find(std::string_view name) const {
  Models models;
  {
    const MutexLock lock(mutex_);
    const auto found = std::ranges::find(
        models_, name.empty() ? std::string_view(default_model_) : name, &ModelState::name);
    if (found != models_.end()) return *found;
    models = models_;
  }
  return NoSuchModel(name, models);
}

Models ModelRegistry::All() const {
  const MutexLock lock(mutex_);
  return models_;
}

bool ModelRegistry::IsReady() const {
  const Models models = All();
  return std::ranges::all_of(models, &ModelState::is_ready) &&
         std::ranges::any_of(models, [](const auto& model) { return model->Choose(0).ok(); });
}

}  // namespace hotrow
