// The text of /metrics, made a piece at a time. With thousands of models it is tens of megabytes,
// which are never held whole. Not thread-safe.

#pragma once

#include <zlib.h>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "prometheus/metric_family.h"

namespace hotrow {

class MetricsPage {
 public:
  MetricsPage(std::vector<prometheus::MetricFamily> families, bool gzip);
  MetricsPage(const MetricsPage&) = delete;
  ~MetricsPage();

  bool is_gzip() const { return gzip_; }

  // Returns how much of `out` it has filled, which is 0 only at the end.
  size_t Read(std::span<char> out);

 private:
  bool is_last_piece() const { return next_family_ == families_.size(); }
  void MakeNextPiece();

  // Each of these moves text from the piece to `out`, and returns how many bytes it wrote.
  size_t Copy(std::span<char> out);
  size_t Compress(std::span<char> out);

  std::vector<prometheus::MetricFamily> families_;
  size_t next_family_ = 0;
  size_t next_series_ = 0;
  std::string piece_;
  std::string_view unread_;  // The end of `piece_`.
  const bool gzip_;
  z_stream deflater_{};
};

}  // namespace hotrow
