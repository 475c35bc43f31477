// `dump_rows CHECKPOINT TENSOR PRECISION` writes a table's rows, as the server would hold them, to
// standard output, for comparison with FBGEMM's quantiser.

#include <cstdio>
#include <vector>

#include "base/enum_names.h"
#include "tables/calibration.h"
#include "tables/formats/checkpoint.h"
#include "tables/table_source.h"

namespace hotrow {
namespace {

absl::Status DumpRows(std::span<char* const> arguments) {
  if (arguments.size() != 4) return InvalidArgument("usage: dump_rows CHECKPOINT TENSOR PRECISION");
  HOTROW_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(arguments[1]));
  HOTROW_ASSIGN_OR_RETURN(const FoundTable found, checkpoint.FindTensor(arguments[2]));
  HOTROW_ASSIGN_OR_RETURN(const Precision precision, ParseEnum<Precision>(arguments[3]));
  HOTROW_ASSIGN_OR_RETURN(const auto uncalibrated, TableSource::Create(found, precision));
  HOTROW_ASSIGN_OR_RETURN(const auto table, Calibrate(uncalibrated));
  std::vector<std::byte> rows(table.bytes());
  HOTROW_RETURN_IF_ERROR(table.Read({0, table.rows()}, rows.data()));
  return std::fwrite(rows.data(), rows.size(), 1, stdout) == 1 ? absl::OkStatus()
                                                               : ErrnoStatus("stdout");
}

}  // namespace
}  // namespace hotrow

int main(int argc, char** argv) {
  const absl::Status status = hotrow::DumpRows({argv, static_cast<size_t>(argc)});
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
