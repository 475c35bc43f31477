// Adds series to a Prometheus registry.

#pragma once

#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace hotrow {

// Registering a family again returns the one that is there.
inline prometheus::Counter& AddCounter(prometheus::Registry& registry, const char* name,
                                       const char* help, const prometheus::Labels& labels) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add(labels);
}

inline prometheus::Gauge& AddGauge(prometheus::Registry& registry, const char* name,
                                   const char* help, const prometheus::Labels& labels) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels);
}

inline prometheus::Histogram* AddHistogram(prometheus::Registry& registry, const char* name,
                                           const char* help, const prometheus::Labels& labels,
                                           const prometheus::Histogram::BucketBoundaries& buckets) {
  return &prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add(labels,
                                                                                    buckets);
}

}  // namespace hotrow
