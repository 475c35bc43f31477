#include "tests/support/files.h"

#include <chrono>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <thread>
#include <utility>

#include "tables/formats/packed.h"
#include "tests/support/matchers.h"

namespace hotrow::test {

TestTensor Matrix(std::string name, uint64_t dim, const std::vector<float>& values) {
  return {{std::move(name), "F32", {values.size() / dim, dim}}, BytesOf(values)};
}

TestTensor CountingMatrix(std::string name, uint64_t rows, uint64_t dim) {
  std::vector<float> values;
  for (uint64_t row = 0; row < rows; ++row) values.insert(values.end(), dim, float(row + 1));
  return Matrix(std::move(name), dim, values);
}

TestTensor RandomMatrix(std::string name, uint64_t rows, uint64_t dim, Random& random) {
  std::vector<float> values;
  for (uint64_t row = 0; row < rows; ++row) {
    const float magnitude = std::ldexp(1.0F, static_cast<int>(random.Below(16)) - 12);
    const float offset = random.OneIn(3) ? 4 * random.Unit() : 0;
    const float spread = random.OneIn(10) ? 0 : 1;
    for (uint64_t i = 0; i < dim; ++i) {
      values.push_back(magnitude * (offset + spread * random.Unit()));
    }
  }
  return Matrix(std::move(name), dim, values);
}

void Scale(TestTensor& tensor, float factor) {
  const std::span bytes = std::as_writable_bytes(std::span(tensor.bytes));
  for (size_t at = 0; at < bytes.size(); at += sizeof(float))
    StoreUnaligned(LoadUnaligned<float>(&bytes[at]) * factor, &bytes[at]);
}

std::string Safetensors(const std::vector<TestTensor>& tensors, const Metadata& metadata) {
  std::vector<TensorSpec> specs;
  std::string data;
  for (const TestTensor& tensor : tensors) {
    specs.push_back(tensor.spec);
    data += tensor.bytes;
  }
  return Must(SafetensorsHeader(specs, metadata)) + data;
}

std::filesystem::path BuildFolder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

void WaitForNewFileTime() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

TempDir::TempDir() {
  std::string pattern = std::filesystem::temp_directory_path() / "hotrow-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) Must(ErrnoStatus(pattern));
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempDir::Write(const std::string& name, std::string_view bytes) const {
  std::filesystem::path path = path_ / name;
  std::filesystem::create_directories(path.parent_path());
  if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush)) Must(ErrnoStatus(name));
  return path;
}

void VersionsDir::Publish(uint64_t version, const std::string& checkpoint) const {
  const std::filesystem::path folder = path() / std::to_string(version);
  create_directories(folder / "deltas");
  rename(Write(".checkpoint", checkpoint), folder / "model.safetensors");
  rename(Write(".ready", ""), folder / "READY");
}

void VersionsDir::AddDelta(uint64_t version, uint64_t delta,
                           const std::vector<TestTensor>& tensors) const {
  rename(Write(".delta", Safetensors(tensors)),
         path() / fmt::format("{}/deltas/{}.safetensors", version, delta));
}

std::vector<TestTensor> SetRows(const std::string& table, const std::vector<int64_t>& ids,
                                uint64_t dim, float value) {
  return {{{table + ".ids", "I64", {ids.size()}}, BytesOf(ids)},
          Matrix(table + ".rows", dim, std::vector(ids.size() * dim, value))};
}

TableSource SourceOf(const TestTensor& tensor, std::optional<Precision> precision,
                     Placement placement) {
  const TempDir dir;
  const TensorFile file = Must(ReadSafetensors(dir.Write("table", Safetensors({tensor}))));
  return Must(TableSource::Create({tensor.spec.name, file.tensors.at(0), {.placement = placement}},
                                  precision));
}

std::vector<TableSource> Packed(std::span<const TableSource> tables,
                                const std::filesystem::path& path) {
  const TempDir dir;
  const std::filesystem::path file = path.empty() ? dir.path() / "packed" : path;
  Must(WritePacked(file, tables, {}, OutputFile::IfPresent::kReplace));
  std::vector<TableSource> packed;
  for (const FoundTable& table : Must(ReadPackedTables(Must(ReadSafetensors(file))))) {
    packed.push_back(Must(TableSource::Create(table, {})));
  }
  return packed;
}

}  // namespace hotrow::test
