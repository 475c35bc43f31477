#include "server/metrics/metrics_page.h"

#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "prometheus/text_serializer.h"
#include "server/metrics/series.h"

namespace hotrow::test {
namespace {

std::string ReadAll(MetricsPage page, size_t step) {
  std::string all;
  std::string piece(step, '\0');
  while (const size_t size = page.Read(piece)) all.append(piece, 0, size);
  return all;
}

std::string Gunzip(std::string packed, size_t most) {
  std::string text(most, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(packed.data()),
                  .avail_in = static_cast<uInt>(packed.size()),
                  .next_out = reinterpret_cast<Bytef*>(text.data()),
                  .avail_out = static_cast<uInt>(most)};
  inflateInit2(&stream, MAX_WBITS + 16);
  EXPECT_EQ(inflate(&stream, Z_FINISH), Z_STREAM_END);
  EXPECT_EQ(stream.avail_in, 0);
  text.resize(stream.total_out);
  inflateEnd(&stream);
  return text;
}

TEST(MetricsPage, ItsPiecesMakeTheWholeText) {
  for (const int series : {0, 1, 64, 65, 300}) {
    prometheus::Registry registry;
    for (int i = 0; i < series; ++i) {
      const prometheus::Labels labels = {{"model", "\n# " + std::to_string(i)}};
      AddGauge(registry, "gauge", "A gauge.", labels).Set(i);
      AddHistogram(registry, "histogram", "", labels, TimeBuckets())->Observe(i);
    }
    const auto families = registry.Collect();
    const std::string whole = prometheus::TextSerializer().Serialize(families);
    for (const size_t step : {1, 1000, 1 << 20}) {
      EXPECT_EQ(ReadAll({families, false}, step), whole);
      EXPECT_EQ(Gunzip(ReadAll({families, true}, step), whole.size() + 1), whole);
    }
  }
}

}  // namespace
}  // namespace hotrow::test
