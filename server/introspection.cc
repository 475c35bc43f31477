#include "server/introspection.h"

#include <random>
#include <string>

#include "base/enum_names.h"
#include "base/resources.h"
#include "base/status.h"
#include "proto/wire_enums.h"

namespace hotrow {

absl::StatusOr<v1::DescribeResponse> Describe(const Engine& engine) {
  const EngineSnapshot snapshot = engine.Snapshot();
  if (snapshot.models.empty()) return Unavailable("the models are still loading");
  v1::DescribeResponse response;
  response.set_device(engine.backend().Describe());
  for (const EngineSnapshot::Model& loaded : snapshot.models) {
    const Schema& schema = loaded.version->schema;
    v1::Model& model = *response.add_models();
    model.set_name(loaded.version->name);
    model.set_version(loaded.version->number);
    model.set_is_default(true);
    for (const Feature& feature : schema.features()) {
      const TableSpec& table = schema.TableOf(feature);
      v1::Feature& out = *model.add_features();
      out.set_name(feature.name);
      out.set_input(schema.inputs()[feature.input].name);
      out.set_table(table.name);
      out.set_table_rows(table.rows);
      out.set_dim(table.dim);
      out.set_pooling(ToWire(table.pooling));
      out.set_tensor(table.tensor);
      out.set_precision(std::string(Name(table.precision)));
      out.set_weights(std::string(Name(table.weights)));
      out.set_unknown_ids(std::string(Name(table.unknown_ids)));
    }
  }
  return response;
}

v1::StatsResponse Stats(const Engine& engine, const Metrics& metrics) {
  static const uint64_t instance = uint64_t{std::random_device()()} << 32 | std::random_device()();
  v1::StatsResponse response;
  response.set_instance(instance);
  response.set_cpu_seconds(Seconds(ProcessCpuTime()));
  for (const EngineSnapshot::Model& model : engine.Snapshot().models) {
    const Metrics::Totals totals = metrics.TotalsOf(model.position);
    v1::ModelStats& stats = *response.add_models();
    stats.set_name(model.version->name);
    stats.set_requests(totals.requests);
    stats.set_batches(totals.batches);
    stats.set_batch_requests(totals.batch_requests);
    stats.set_batch_ids(totals.batch_ids);
    if (!model.cache) continue;
    for (const auto& table : model.cache->tables) {
      if (!table) continue;
      stats.set_cache_hits(stats.cache_hits() + table->hits);
      stats.set_cache_misses(stats.cache_misses() + table->misses);
    }
  }
  return response;
}

}  // namespace hotrow
