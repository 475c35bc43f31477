#include "server/metrics/metrics_page.h"

#include <algorithm>
#include <iterator>
#include <new>
#include <utility>

#include "prometheus/text_serializer.h"

namespace hotrow {
namespace {

constexpr size_t kSeriesInPiece = 64;

}  // namespace

MetricsPage::MetricsPage(std::vector<prometheus::MetricFamily> families, bool gzip)
    : families_(std::move(families)), gzip_(gzip) {
  constexpr int kWithGzipHeader = 16;
  if (gzip && deflateInit2(&deflater_, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + kWithGzipHeader,
                           MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
}

MetricsPage::~MetricsPage() {
  if (gzip_) deflateEnd(&deflater_);
}

size_t MetricsPage::Read(std::span<char> out) {
  size_t filled = 0;
  do {
    if (unread_.empty() && !is_last_piece()) MakeNextPiece();
    filled += gzip_ ? Compress(out.subspan(filled)) : Copy(out.subspan(filled));
  } while (filled < out.size() && !(unread_.empty() && is_last_piece()));
  return filled;
}

void MetricsPage::MakeNextPiece() {
  prometheus::MetricFamily& family = families_[next_family_];
  const std::span rest = std::span(family.metric).subspan(next_series_);
  const std::span series = rest.first(std::min(rest.size(), kSeriesInPiece));
  std::vector<prometheus::MetricFamily> part = {{family.name, family.help, family.type, {}}};
  std::ranges::move(series, std::back_inserter(part[0].metric));
  piece_ = prometheus::TextSerializer().Serialize(part);
  unread_ = piece_;
  // A family's HELP and TYPE lines may come only once.
  while (next_series_ > 0 && unread_.starts_with('#'))
    unread_.remove_prefix(unread_.find('\n') + 1);

  next_series_ += series.size();
  if (next_series_ < family.metric.size()) return;
  next_series_ = 0;
  ++next_family_;
}

size_t MetricsPage::Copy(std::span<char> out) {
  const size_t size = unread_.copy(out.data(), out.size());
  unread_.remove_prefix(size);
  return size;
}

size_t MetricsPage::Compress(std::span<char> out) {
  deflater_.next_in = reinterpret_cast<Bytef*>(piece_.data() + piece_.size() - unread_.size());
  deflater_.avail_in = static_cast<uInt>(unread_.size());
  deflater_.next_out = reinterpret_cast<Bytef*>(out.data());
  deflater_.avail_out = static_cast<uInt>(out.size());
  deflate(&deflater_, is_last_piece() ? Z_FINISH : Z_NO_FLUSH);
  unread_.remove_prefix(unread_.size() - deflater_.avail_in);
  return out.size() - deflater_.avail_out;
}

}  // namespace hotrow
