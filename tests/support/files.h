// Temporary files and checkpoints.

#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tables/formats/safetensors.h"
#include "tables/table_source.h"
#include "tests/support/random.h"

namespace hotrow::test {

template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

struct TestTensor {
  TensorSpec spec;
  std::string bytes;
};

TestTensor Matrix(std::string name, uint64_t dim, const std::vector<float>& values);

// Every element of row i is i + 1.
TestTensor CountingMatrix(std::string name, uint64_t rows = 10, uint64_t dim = 4);

// Rows of very different magnitudes and offsets, some of them constant.
TestTensor RandomMatrix(std::string name, uint64_t rows, uint64_t dim, Random& random);

// Multiplies every value of an F32 tensor.
void Scale(TestTensor& tensor, float factor);

std::string Safetensors(const std::vector<TestTensor>& tensors, const Metadata& metadata = {});

// Where the hotrow program and its plug-ins are: above the folder of the running test.
std::filesystem::path BuildFolder();

// Call this before writing a file again at the same size. Before Linux 6.13, two writes within one
// tick of the kernel's clock leave a file with the same times.
void WaitForNewFileTime();

class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  ~TempDir();

  const std::filesystem::path& path() const { return path_; }

  std::filesystem::path Write(const std::string& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

// A folder of versions, whose files appear whole.
class VersionsDir : public TempDir {
 public:
  void Publish(uint64_t version, const std::string& checkpoint) const;
  void AddDelta(uint64_t version, uint64_t delta, const std::vector<TestTensor>& tensors) const;
};

// The two tensors of a delta that sets every element of each id's row to `value`.
std::vector<TestTensor> SetRows(const std::string& table, const std::vector<int64_t>& ids,
                                uint64_t dim, float value);

// A table read from a file of its own, which has no name left by the time this returns.
TableSource SourceOf(const TestTensor& tensor, std::optional<Precision> precision,
                     Placement placement = Placement::kResident);

// The same tables, which need distinct names, from a packed file. It keeps its name if given one.
std::vector<TableSource> Packed(std::span<const TableSource> tables,
                                const std::filesystem::path& path = {});

}  // namespace hotrow::test
