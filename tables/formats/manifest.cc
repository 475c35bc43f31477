#include "tables/formats/manifest.h"

#include <stdexcept>
#include <system_error>
#include <vector>

#include "base/checksum.h"
#include "base/status.h"
#include "base/text.h"
#include "nlohmann/json.hpp"

namespace hotrow {
namespace {

constexpr const char* kManifestKey = "hotrow.manifest";
constexpr int kManifestVersion = 1;
constexpr size_t kMaxManifestBytes = 16 * kMiB;

// Enough for a byte order mark and a blank line.
constexpr size_t kMaxBytesBeforeBrace = 8;

// These throw if the JSON is not as expected.

uint64_t DigestAt(const nlohmann::json& object, const char* key) {
  return ParseDigest(object.at(key).get<std::string>()).value();
}

Manifest ManifestFrom(const nlohmann::json& json) {
  Manifest manifest;
  for (const auto& [name, file] : json.at("files").items()) {
    if (!IsNameWithinFolder(name)) throw std::invalid_argument(name);
    manifest.files[name] = {file.at("size").get<uint64_t>(), DigestAt(file, "digest")};
  }
  if (const auto folded = json.find("snapshot"); folded != json.end()) {
    manifest.folded = {DigestAt(*folded, "model_id"),
                       {folded->at("delta").get<uint64_t>(), DigestAt(*folded, "history")},
                       folded->at("left_out_rows").get<uint64_t>(),
                       folded->at("unmatched_rows").get<uint64_t>(),
                       folded->at("changed"),
                       folded->at("origins"),
                       folded->at("precisions")};
  }
  return manifest;
}

}  // namespace

absl::StatusOr<std::optional<Manifest>> Manifest::Read(const InputFile& ready) {
  HOTROW_ASSIGN_OR_RETURN(const std::string text, ready.ReadAll(kMaxManifestBytes));
  const auto json = nlohmann::json::parse(text, {}, false);
  // A file that is being copied is cut short, or has its full size before its bytes.
  if (json.is_discarded() && (text.starts_with('\0') || text.find('{') < kMaxBytesBeforeBrace))
    return Incomplete("{}: its manifest is not whole", ready.path());
  if (!json.contains(kManifestKey)) return std::nullopt;
  if (json[kManifestKey] != kManifestVersion) {
    return FailedPrecondition("{}: this release reads only manifests of version {}", ready.path(),
                              kManifestVersion);
  }
  try {
    return ManifestFrom(json);
  } catch (const std::exception&) {
    return DataLoss("{}: it is not a valid manifest", ready.path());
  }
}

absl::StatusOr<Manifest> Manifest::Of(const std::filesystem::path& folder,
                                      const std::vector<std::string>& names,
                                      const DigestOptions& options) {
  Manifest manifest;
  for (const std::string& name : names) {
    HOTROW_ASSIGN_OR_RETURN(const auto file, InputFile::Open(folder / name));
    HOTROW_ASSIGN_OR_RETURN(const uint64_t digest, DigestOf(*file, options));
    manifest.files[name] = {file->size(), digest};
  }
  return manifest;
}

absl::Status Manifest::Write(const std::filesystem::path& folder) const {
  nlohmann::json json = {{kManifestKey, kManifestVersion}};
  for (const auto& [name, file] : files)
    json["files"][name] = {{"size", file.size}, {"digest", FormatDigest(file.digest)}};
  if (folded) {
    json["snapshot"] = {{"model_id", FormatDigest(folded->model_id)},
                        {"delta", folded->position.delta},
                        {"history", FormatDigest(folded->position.history)},
                        {"left_out_rows", folded->left_out_rows},
                        {"unmatched_rows", folded->unmatched_rows},
                        {"changed", folded->changed},
                        {"origins", folded->origins},
                        {"precisions", folded->precisions}};
  }
  HOTROW_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(folder / kReadyFile));
  HOTROW_RETURN_IF_ERROR(file.Append(json.dump(2) + "\n"));
  return file.Commit();
}

uint64_t Manifest::ModelId() const {
  std::vector<uint64_t> digests;
  digests.reserve(files.size());
  for (const auto& [name, file] : files) digests.push_back(file.digest);
  return CombineDigests(digests);
}

absl::Status Manifest::CheckSizes(const std::filesystem::path& folder) const {
  for (const auto& [name, file] : files) {
    std::error_code error;
    const uint64_t size = file_size(folder / name, error);
    if (error) return Incomplete("{}: {}", (folder / name).native(), error.message());
    if (size != file.size) {
      return Incomplete("{}: it has {}, and its manifest says {}", (folder / name).native(),
                        Plural(size, "byte"), file.size);
    }
  }
  return absl::OkStatus();
}

absl::Status Manifest::CheckDigest(const std::string& name, const InputFile& file,
                                   const DigestOptions& options) const {
  const auto listed = files.find(name);
  if (listed == files.end())
    return FailedPrecondition("{}: its folder's manifest does not list it", file.path());
  HOTROW_ASSIGN_OR_RETURN(const uint64_t digest, DigestOf(file, options));
  if (digest == listed->second.digest) return absl::OkStatus();
  return Incomplete(
      "{}: its bytes are not those that its manifest lists, so it is still being copied or is "
      "damaged",
      file.path());
}

}  // namespace hotrow
