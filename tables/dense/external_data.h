// An ONNX graph may keep its weights in other files, which it names. hotrow reads those itself, and
// hands ONNX Runtime a graph that names none. So the runtime opens no file, and the version's id
// covers every byte that its scores depend on.

#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/system/file.h"

namespace hotrow::onnx {

// Protobuf cannot parse a larger message.
inline constexpr size_t kMaxGraphBytes = INT32_MAX;

// Returns `model`, which was read from `path`, with all of its tensors' bytes inside it, and adds
// the files that it reads to `files`. It refuses a file outside the graph's folder, and a node that
// would load compiled code. It throws a Fault if the model is malformed.
absl::StatusOr<std::string> MakeSelfContained(std::string_view model,
                                              const std::filesystem::path& path, InputFiles& files);

}  // namespace hotrow::onnx
