#include "tables/table_source.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <utility>
#include <vector>

#include "base/enum_names.h"
#include "base/spans.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "tables/accuracy/error_meter.h"
#include "tables/row_codec.h"

namespace hotrow {
namespace {

// Converts whole raw rows to the served precision.
class RowConverter {
 public:
  RowConverter(const StoredRows& stored, RowFormat served)
      : stored_(stored),
        served_(served),
        values_(served.dim),
        imported_(stored.format().stride()),
        converted_(served.stride()) {}

  // The result is valid until the next call.
  absl::StatusOr<const std::byte*> Convert(const std::byte* row) {
    if (stored_.needs_import()) {
      HOTROW_RETURN_IF_ERROR(stored_.Import(row, values_, imported_.data()));
      row = imported_.data();
    }
    if (stored_.format() == served_) return row;
    DecodeRow(stored_.format(), row, values_);
    HOTROW_RETURN_IF_ERROR(EncodeRow(served_, values_, converted_.data()));
    return converted_.data();
  }

  // Adds the error of the last call of Convert(), which turned `raw` into `converted`. That must
  // have encoded the row, unless `raw` holds doubles.
  void Measure(uint64_t row, const std::byte* raw, bool holds_doubles, const std::byte* converted,
               ConversionError& error) {
    decoded_.resize(served_.dim);
    DecodeRow(served_, converted, decoded_);
    if (!holds_doubles) return error.AddRow(row, values_, decoded_);
    doubles_.resize(served_.dim);
    std::memcpy(doubles_.data(), raw, doubles_.size() * sizeof(double));
    error.AddRow(row, doubles_, decoded_);
  }

 private:
  const StoredRows& stored_;
  const RowFormat served_;
  std::vector<float> values_;
  std::vector<std::byte> imported_;
  std::vector<std::byte> converted_;
  std::vector<float> decoded_;
  std::vector<double> doubles_;
};

}  // namespace

TableSource::TableSource(FoundTable table, StoredRows stored, Precision precision)
    : table_(std::make_shared<const FoundTable>(std::move(table))),
      stored_(std::move(stored)),
      whole_(stored_.format()),
      slice_(Slice::Whole(tensor().shape[0], whole_.dim, settings().id_map == IdMapping::kKeys)) {
  if (precision != whole_.precision) whole_ = {precision, whole_.dim};
}

absl::StatusOr<TableSource> TableSource::Create(FoundTable table,
                                                std::optional<Precision> precision) {
  HOTROW_ASSIGN_OR_RETURN(StoredRows stored, StoredRows::Open(table));
  const Precision served = precision.value_or(stored.format().precision);
  return TableSource(std::move(table), std::move(stored), served);
}

TableSource TableSource::WithExponent(int exponent) const {
  TableSource source = *this;
  source.whole_.exponent = exponent;
  return source;
}

TableSource TableSource::Measured(std::shared_ptr<ErrorMeter> meter) const {
  TableSource source = *this;
  source.meter_ = std::move(meter);
  return source;
}

TableSource TableSource::Sliced(const Slice& inner) const {
  TableSource source = *this;
  source.slice_ = slice_.Subslice(inner);
  return source;
}

TableSource TableSource::WithRows(std::vector<uint64_t> table_rows) const {
  TableSource source = *this;
  source.slice_.rows = table_rows.size();
  source.picked_ = std::make_shared<const std::vector<uint64_t>>(std::move(table_rows));
  return source;
}

TableSource TableSource::WithEveryRow(uint64_t used_rows) const {
  TableSource source = *this;
  source.slice_.first_row = 0;
  source.slice_.row_step = 1;
  source.slice_.rows = tensor().shape[0];
  if (slice_.row_step > 1) source.used_rows_ = std::max<uint64_t>(used_rows, 1);
  return source;
}

absl::StatusOr<ByteRange> TableSource::FileRange() const {
  if (needs_converting()) {
    return FailedPrecondition("table {} is served from its file, so it must be packed first",
                              Quote(name()));
  }
  // An integer row's scale and bias follow its last column.
  if (IsInteger(whole_.precision) && slice_.columns < whole_.dim) {
    return FailedPrecondition(
        "table {} is served from its file, where {} rows cannot be split by column; use sharding: "
        "row, or placement: resident",
        Quote(name()), Name(whole_.precision));
  }
  return ByteRange{OffsetOf(0) + slice_.first_column * UnitBytes(whole_.precision),
                   (rows() - 1) * stored_stride() + format().size()};
}

absl::Status TableSource::Read(RowRange range, std::byte* out) const {
  assert(range.count > 0 && range.first + range.count <= rows());
  const size_t stride = format().stride();
  const std::span rows(out, range.count * stride);
  const bool as_in_file = !needs_converting() && !picked_ && slice_.row_step == 1 &&
                          slice_.columns == whole_.dim && stored_stride() == stride;
  HOTROW_RETURN_IF_ERROR(as_in_file ? tensor().file->Read(OffsetOf(range.first), rows)
                                    : Convert(range, out));
  // EncodeRow() has already checked that re-encoded rows are finite.
  const std::optional<size_t> row = is_encoded() ? std::nullopt : FindNonFiniteRow(format(), rows);
  if (!row) return absl::OkStatus();
  std::vector<float> values(slice_.columns);
  DecodeRow(format(), &rows[*row * stride], values);
  return InRow(range.first + *row, CheckFinite(values, slice_.first_column));
}

absl::Status TableSource::InRow(uint64_t row, const absl::Status& fault) const {
  return WithContext(fmt::format("table {}, row {}", Quote(name()), TableRowOf(row)), fault);
}

// Picked rows are read with those between them, so the runs are kept short.
absl::Status TableSource::Convert(RowRange range, std::byte* out) const {
  if (!picked_) return ConvertRun(range, out);
  const uint64_t reach = CeilDiv(256 * kKiB, stored_.row_bytes());
  for (auto rest = std::span(*picked_).subspan(range.first, range.count); !rest.empty();) {
    const size_t count = std::ranges::lower_bound(rest, rest[0] + reach) - rest.begin();
    const uint64_t first = TakeFront(rest, count).data() - picked_->data();
    HOTROW_RETURN_IF_ERROR(
        ConvertRun({first, count}, out + (first - range.first) * format().stride()));
  }
  return absl::OkStatus();
}

absl::Status TableSource::ConvertRun(RowRange range, std::byte* out) const {
  const size_t stride = format().stride();
  const uint64_t first = TableRowOf(range.first);
  const uint64_t step = picked_ ? 1 : slice_.row_step;
  const auto position = [&](uint64_t i) {
    return picked_ ? TableRowOf(range.first + i) - first : i;
  };
  HOTROW_ASSIGN_OR_RETURN(const StoredRows::Raw raw,
                          stored_.Read(first, step, position(range.count - 1) + 1));
  RowConverter converter(stored_, whole_);
  const bool holds_doubles = tensor().dtype == "F64";
  const bool measures = meter_ && (is_encoded() || holds_doubles);
  ConversionError error;
  for (uint64_t i = 0; i < range.count; ++i) {
    const absl::StatusOr<const std::byte*> row = converter.Convert(raw[position(i)]);
    if (!row.ok()) return InRow(range.first + i, row.status());
    CopyColumns(whole_, *row, slice_.first_column, slice_.columns, out + i * stride);
    if (measures && !meter_->IsReplaced(range.first + i))
      converter.Measure(range.first + i, raw[position(i)], holds_doubles, *row, error);
  }
  if (measures) meter_->Add(error);
  return absl::OkStatus();
}

std::vector<RowRange> SampleRows(const TableSource& table) {
  // A table's exponent is chosen from this sample, so changing either number can change its rows.
  constexpr uint64_t kRuns = 64;
  constexpr uint64_t kValuesInRun = 4096;
  const uint64_t run = CeilDiv(kValuesInRun, table.format().dim);
  const uint64_t spacing = std::max(run, CeilDiv(table.rows(), kRuns));
  std::vector<RowRange> runs;
  for (uint64_t first = 0; first < table.rows(); first += spacing) {
    runs.push_back({first, std::min(run, table.rows() - first)});
  }
  return runs;
}

}  // namespace hotrow
