#include "tables/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "base/bits.h"
#include "base/status.h"
#include "base/text.h"
#include "nlohmann/json.hpp"
#include "tables/formats/json_object.h"

namespace hotrow {
namespace {

using Json = nlohmann::json;

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr const char* kMetadataKey = "__metadata__";

constexpr auto kDtypeBits = std::to_array<std::pair<std::string_view, uint64_t>>(
    {{"F64", 64},    {"F32", 32},    {"F16", 16},        {"BF16", 16},       {"F8_E4M3", 8},
     {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F6_E2M3", 6},
     {"F6_E3M2", 6}, {"F4", 4},      {"C64", 64},        {"I64", 64},        {"U64", 64},
     {"I32", 32},    {"U32", 32},    {"I16", 16},        {"U16", 16},        {"I8", 8},
     {"U8", 8},      {"BOOL", 8}});

std::optional<std::vector<uint64_t>> UnsignedArray(const Json& entry, const char* key) {
  const auto array = entry.find(key);
  if (array == entry.end() || !array->is_array()) return std::nullopt;
  if (!std::all_of(array->begin(), array->end(), std::mem_fn(&Json::is_number_unsigned))) return {};
  return array->get<std::vector<uint64_t>>();
}

// The offset in the result counts from the end of the header.
absl::StatusOr<StoredTensor> ParseEntry(const std::string& name, const Json& entry) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) return DataLoss("it has no dtype");
  auto shape = UnsignedArray(entry, "shape");
  if (!shape) return DataLoss("its shape is not a list of sizes");
  const auto range = UnsignedArray(entry, "data_offsets");
  if (!range || range->size() != 2 || range->front() > range->back()) {
    return DataLoss("its data_offsets are not a [begin, end] pair");
  }

  StoredTensor tensor{{name, dtype->get<std::string>(), *std::move(shape)}};
  tensor.offset = range->front();
  HOTROW_ASSIGN_OR_RETURN(tensor.bytes, tensor.CountBytes());
  if (tensor.bytes != range->back() - range->front()) {
    return DataLoss("its shape and dtype need {} bytes, but its data_offsets span {}", tensor.bytes,
                    range->back() - range->front());
  }
  return tensor;
}

// The format requires the tensors to cover the data exactly, which exposes most corrupt headers.
absl::Status CheckTiling(std::vector<StoredTensor>& tensors, uint64_t data_bytes) {
  std::ranges::sort(tensors, {},
                    [](const StoredTensor& t) { return std::tie(t.offset, t.bytes, t.name); });
  uint64_t end = 0;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.offset != end) {
      return DataLoss("tensor {} starts at data byte {}, which {} at {}", Quote(tensor.name),
                      tensor.offset,
                      tensor.offset < end ? "overlaps the one that ends" : "leaves a gap", end);
    }
    end += tensor.bytes;
    if (end > data_bytes) {
      return DataLoss("truncated: tensor {} ends at data byte {}, but there are only {}",
                      Quote(tensor.name), end, data_bytes);
    }
  }
  if (end == data_bytes) return absl::OkStatus();
  return DataLoss("{} after the last tensor", Plural(data_bytes - end, "stray byte"));
}

absl::StatusOr<std::string> ReadHeaderText(const InputFile& file) {
  std::array<char, kLengthBytes + 1> start{};
  if (file.size() < start.size()) {
    return DataLoss("truncated: {} is too short for safetensors", Plural(file.size(), "byte"));
  }
  HOTROW_RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span(start))));
  const auto length = LoadUnaligned<uint64_t>(std::as_bytes(std::span(start)).data());
  if (start.back() != '{') return DataLoss("not a safetensors file");
  if (length > kMaxHeaderBytes) {
    return DataLoss("its header claims {} bytes; the limit is {}", length, kMaxHeaderBytes);
  }
  if (length > file.size() - kLengthBytes) {
    return DataLoss("truncated: its header claims {} bytes, but the file has {}", length,
                    file.size());
  }
  std::string text(length, '\0');
  HOTROW_RETURN_IF_ERROR(file.Read(kLengthBytes, std::as_writable_bytes(std::span(text))));
  return text;
}

// The format allows only strings as values. Some writers store other types, which are read as "".
Metadata ParseMetadata(const Json& entries) {
  Metadata metadata;
  for (const auto& [key, value] : entries.items())
    metadata[key] = value.is_string() ? value.get<std::string>() : "";
  return metadata;
}

absl::StatusOr<TensorFile> ListTensors(const std::shared_ptr<const InputFile>& file) {
  HOTROW_ASSIGN_OR_RETURN(const std::string text, ReadHeaderText(*file));
  std::vector<StoredTensor> tensors;
  Metadata metadata;
  const auto add = [&](const std::string& name, const Json& entry) -> absl::Status {
    if (name == kMetadataKey) {
      metadata = ParseMetadata(entry);
    } else {
      HOTROW_ASSIGN_OR_RETURN(tensors.emplace_back(),
                              WithContext("tensor " + Quote(name), ParseEntry(name, entry)));
    }
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(WithContext("header", ForEachMember(text, add)));
  const uint64_t data_start = kLengthBytes + text.size();
  HOTROW_RETURN_IF_ERROR(CheckTiling(tensors, file->size() - data_start));
  for (StoredTensor& tensor : tensors) {
    tensor.file = file;
    tensor.offset += data_start;
  }
  return TensorFile{std::move(tensors), std::move(metadata), {file}};
}

// The tensors' names, by the file that should hold them.
using ShardMap = std::map<std::filesystem::path, std::set<std::string>>;

absl::StatusOr<ShardMap> ParseWeightMap(const Json& weight_map) {
  ShardMap shards;
  for (const auto& [name, entry] : weight_map.items()) {
    const std::string file = entry.is_string() ? entry.get<std::string>() : "";
    if (!IsNameWithinFolder(file)) {
      return DataLoss("tensor {} must be in a file within the index's folder, not {}", Quote(name),
                      Quote(file));
    }
    shards[std::filesystem::path(file).lexically_normal()].insert(name);
  }
  return shards;
}

absl::StatusOr<ShardMap> ParseIndex(std::string_view text) {
  absl::StatusOr<ShardMap> shards = DataLoss("not a safetensors index: it has no weight_map");
  HOTROW_RETURN_IF_ERROR(ForEachMember(text, [&](const std::string& key, const Json& value) {
    if (key == "weight_map" && value.is_object()) shards = ParseWeightMap(value);
    return absl::OkStatus();
  }));
  return shards;
}

}  // namespace

absl::StatusOr<uint64_t> TensorSpec::CountBytes() const {
  const auto* known =
      std::ranges::find_if(kDtypeBits, [&](auto entry) { return entry.first == dtype; });
  if (known == kDtypeBits.end()) return DataLoss("unknown dtype {}", Quote(dtype));
  uint64_t bits = known->second;
  for (const uint64_t extent : shape) {
    if (__builtin_mul_overflow(bits, extent, &bits)) return DataLoss("its size overflows 64 bits");
  }
  return bits / 8 + (bits % 8 == 0 ? 0 : 1);
}

absl::StatusOr<TensorFile> ReadSafetensors(const std::filesystem::path& path) {
  HOTROW_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  return ReadSafetensors(file);
}

absl::StatusOr<TensorFile> ReadSafetensors(const std::shared_ptr<const InputFile>& file) {
  return WithContext(file->path(), ListTensors(file));
}

absl::StatusOr<TensorFile> ReadSafetensorsIndex(const std::filesystem::path& path) {
  HOTROW_ASSIGN_OR_RETURN(const auto index, InputFile::Open(path));
  HOTROW_ASSIGN_OR_RETURN(const std::string text, index->ReadAll(kMaxHeaderBytes));
  HOTROW_ASSIGN_OR_RETURN(ShardMap shards, WithContext(path.native(), ParseIndex(text)));
  TensorFile all{.files = {index}};
  for (auto& [file, missing] : shards) {
    HOTROW_ASSIGN_OR_RETURN(auto stored, ReadSafetensors(path.parent_path() / file));
    for (StoredTensor& tensor : stored.tensors) {
      if (missing.erase(tensor.name) != 0) all.tensors.push_back(std::move(tensor));
    }
    all.metadata.merge(stored.metadata);
    all.files.push_back(stored.files[0]);
    if (!missing.empty()) {
      return DataLoss("{}: tensor {} is not in {}", path.native(), Quote(*missing.begin()),
                      Quote(file.native()));
    }
  }
  return all;
}

std::vector<std::filesystem::path> PartsOfIndex(const std::filesystem::path& path) {
  const auto index = InputFile::Open(path);
  const std::string text = index.ok() ? (*index)->ReadAll(kMaxHeaderBytes).value_or("") : "";
  std::vector<std::filesystem::path> parts;
  for (const auto& [file, tensors] : ParseIndex(text).value_or(ShardMap()))
    parts.push_back(path.parent_path() / file);
  return parts;
}

absl::StatusOr<std::string> SafetensorsHeader(std::span<const TensorSpec> tensors,
                                              const Metadata& metadata, size_t alignment) {
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  uint64_t end = 0;
  for (const TensorSpec& tensor : tensors) {
    HOTROW_ASSIGN_OR_RETURN(const uint64_t bytes, tensor.CountBytes());
    header[tensor.name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {end, end + bytes}}};
    end += bytes;
  }
  std::string text = std::string(kLengthBytes, '\0') + header.dump();
  text.resize(RoundUp(text.size(), alignment), ' ');
  StoreUnaligned<uint64_t>(text.size() - kLengthBytes, reinterpret_cast<std::byte*>(text.data()));
  return text;
}

}  // namespace hotrow
