#include "tables/accuracy/table_error.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>

#include "base/status.h"
#include "base/units.h"
#include "tables/calibration.h"
#include "tables/id_map.h"

namespace hotrow {
namespace {

constexpr size_t kPrecisionCount = NamesOf(Precision{}).size();

// Converts one table to one precision, and keeps only the error. Thread-safe after Prepare().
class TrialConversion {
 public:
  explicit TrialConversion(TableSource table) : table_(std::move(table)) {}

  absl::Status Prepare(const LoadOptions& options) {
    const absl::StatusOr<TableSource> fitted = Calibrate(table_, options);
    if (!fitted.ok()) return NoteRefusal(0, fitted.status());
    meter_ = std::make_shared<ErrorMeter>(fitted->format(), fitted->rows());
    table_ = fitted->Measured(meter_);
    return absl::OkStatus();
  }

  absl::Status Convert(RowRange range) {
    // A range of narrow rows may be many times larger at this precision, so it is read in steps.
    const size_t stride = table_.format().stride();
    const uint64_t step = std::min(range.count, CeilDiv(256 * kKiB, stride));
    const auto rows = std::make_unique_for_overwrite<std::byte[]>(step * stride);
    const uint64_t end = range.first + range.count;
    for (uint64_t first = range.first; first < end && !IsRefusedBy(first); first += step) {
      const absl::Status status = table_.Read({first, std::min(step, end - first)}, rows.get());
      if (!status.ok()) return NoteRefusal(first, status);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<TableError> Result() const {
    const MutexLock lock(mutex_);
    if (refusal_.ok()) return TableError::Of(table_, meter_->total());
    return TableError{table_.name(), table_.format().precision, table_.bytes(), refusal_};
  }

 private:
  bool IsRefusedBy(uint64_t row) const {
    const MutexLock lock(mutex_);
    return refused_from_ <= row;
  }

  // Keeps the refusal of the earliest rows, which is the one that a server would give. Returns
  // `fault` if another precision would not help.
  absl::Status NoteRefusal(uint64_t first_row, const absl::Status& fault) {
    if (!absl::IsInvalidArgument(fault) || table_.format().precision == Precision::kFp32)
      return fault;
    const MutexLock lock(mutex_);
    if (first_row < refused_from_) {
      refused_from_ = first_row;
      refusal_ = fault;
    }
    return absl::OkStatus();
  }

  TableSource table_;
  std::shared_ptr<ErrorMeter> meter_;

  mutable Mutex mutex_;
  uint64_t refused_from_ ABSL_GUARDED_BY(mutex_) = UINT64_MAX;
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<TableError> TableError::Of(const TableSource& table, const ConversionError& error,
                                          std::span<const int64_t> keys) {
  TableError result{table.name(), table.format().precision, table.bytes(), {}, error};
  if (table.settings().id_map != IdMapping::kKeys) return result;
  const StoredTensor& ids = *table.found().ids;
  int64_t key = kNoKey;
  if (keys.empty()) {
    HOTROW_ASSIGN_OR_RETURN(const auto stored, IdMap::ReadIds(ids, error.worst_row, 1));
    key = stored[0];
  } else {
    key = keys[error.worst_row];
  }
  if (key != kNoKey) result.worst_key = FormatId(key, IdMap::TypeOf(ids));
  return result;
}

absl::StatusOr<std::vector<TableError>> ComparePrecisions(std::span<const TableSource> tables,
                                                          const LoadOptions& options) {
  std::deque<TrialConversion> trials;
  for (const TableSource& table : tables) {
    for (size_t i = 0; i < kPrecisionCount; ++i) {
      HOTROW_ASSIGN_OR_RETURN(TableSource source,
                              TableSource::Create(table.found(), static_cast<Precision>(i)));
      HOTROW_RETURN_IF_ERROR(trials.emplace_back(std::move(source)).Prepare(options));
    }
  }
  // A range goes through every precision at once, so that the disk is read only once.
  const auto convert = [&](size_t table, RowRange range) {
    for (size_t i = 0; i < kPrecisionCount; ++i)
      HOTROW_RETURN_IF_ERROR(trials[table * kPrecisionCount + i].Convert(range));
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(LoadInParallel(tables, options, convert));
  std::vector<TableError> results;
  for (const TrialConversion& trial : trials) {
    HOTROW_ASSIGN_OR_RETURN(results.emplace_back(), trial.Result());
  }
  return results;
}

}  // namespace hotrow
