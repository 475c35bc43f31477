#include "tables/formats/other_formats.h"

#include <algorithm>
#include <system_error>
#include <vector>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"

namespace hotrow {
namespace {

// `extra` is the part of the Python package that has the format's library, if it needs one.
absl::Status NeedsExporting(const std::filesystem::path& path, std::string_view what,
                            std::string_view extra, const std::filesystem::path& source) {
  return InvalidArgument(
      "{}: it is {}; with the Python package hotrow{} installed, convert it with: {}",
      path.native(), what, extra.empty() ? "" : fmt::format("[{}]", extra), ExportCommand(source));
}

// The first name in a zip archive follows a header of 30 bytes. torch.save's are all in a folder.
std::string_view FirstNameInArchive(std::string_view start) {
  constexpr size_t kLengthAt = 26;
  constexpr size_t kNameAt = 30;
  if (!start.starts_with("PK\x03\x04") || start.size() <= kNameAt) return "";
  return start.substr(kNameAt, static_cast<uint8_t>(start[kLengthAt]));
}

// GloVe's first line is a word and numbers, and word2vec's is two counts.
bool BeginsWithWordAndNumber(std::string_view start) {
  std::string line(start.substr(0, start.find_first_of("\r\n")));
  std::ranges::replace(line, '\t', ' ');
  std::vector<std::string_view> words = Split(line, ' ');
  std::erase(words, "");
  return words.size() >= 2 && ParseNumber<double>(words[1]).has_value();
}

// Spark and Hive put the parts of a partitioned table into folders such as `day=3`.
bool IsParquetPartition(const std::filesystem::path& path) {
  if (path.filename().native().find('=') == std::string::npos) return false;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(path, error), end;
       !error && entry != end; entry.increment(error)) {
    if (entry->path().extension() == ".parquet") return true;
  }
  return false;
}

}  // namespace

absl::Status CheckNotOtherFormat(const std::filesystem::path& path, std::string_view start) {
  const auto is = [&](std::string_view what, std::string_view extra) {
    return NeedsExporting(path, what, extra, path);
  };
  if (path.extension() == ".distcp" || path.native().ends_with(".metadata")) {
    return NeedsExporting(path, "one rank's file of a distributed checkpoint, or its index",
                          "export", FolderOf(path));
  }
  // A safetensors file has its header's length in 8 bytes, and then that JSON object.
  if (start.size() > 8 && start[7] == '\0' && start[8] == '{') return absl::OkStatus();
  if (start.starts_with("version https://git-lfs")) {
    return DataLoss(
        "{}: it is a Git LFS pointer, not the file itself; fetch that with git lfs pull",
        path.native());
  }
  if (start.starts_with("PAR1")) return is("a Parquet file", "parquet");
  const std::string_view archived = FirstNameInArchive(start);
  if (start.starts_with("\x89HDF") || archived.ends_with(".json") || archived.ends_with(".h5"))
    return is("a Keras or HDF5 file", "keras");
  if (archived.ends_with(".npy")) return is("an archive of NumPy arrays", "");
  const bool is_pickle = start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  if (is_pickle || start.starts_with("PK\x03\x04"))
    return is("a pickle or a torch.save file, which the server never unpickles", "export");
  if (start.starts_with("\x1F\x8B")) return is("compressed, as word2vec's files often are", "");
  if (BeginsWithWordAndNumber(start)) return is("a word2vec or GloVe file", "");
  return absl::OkStatus();
}

absl::Status CheckNotOtherFolder(const std::filesystem::path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name == ".metadata" || name == "__0.metadata")
      return NeedsExporting(folder, "a torch.distributed.checkpoint folder", "export", folder);
    if (name.ends_with(".safetensors") && name.find("model-00001-of-") != std::string::npos)
      return NeedsExporting(folder, "a checkpoint in several files", "export", folder);
    if (name == "model.weights.h5") return NeedsExporting(folder, "a Keras model", "keras", folder);
    if (name.ends_with(".parquet") || IsParquetPartition(entry->path()))
      return NeedsExporting(folder, "a folder of Parquet files", "parquet", folder);
  }
  return absl::OkStatus();
}

std::string ExportCommand(const std::filesystem::path& source) {
  return fmt::format("python -m hotrow.export {} exported", ShellWord(source.native()));
}

std::filesystem::path FolderOf(const std::filesystem::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

}  // namespace hotrow
