#include "tests/fuzz/target.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "base/status.h"
#include "base/text.h"

namespace hotrow::test {

absl::Status FuzzTarget::Run(std::string_view input) const {
  absl::Status status = feed(input);
  const std::string printable = Printable(Message(status));
  Require(printable == Message(status), "a refusal is one line of plain text: " + printable);
  return status;
}

std::span<const FuzzTarget> FuzzTargets() {
  static const std::array targets = {CheckpointTarget(), ConfigTarget(), RequestTarget(),
                                     ScoreTarget(), TraceTarget()};
  return targets;
}

void Require(bool kept, std::string_view promise) {
  if (!kept) throw std::logic_error(fmt::format("broken promise: {}", promise));
}

size_t TakeChoice(std::string_view& input, size_t count) {
  if (input.empty()) return 0;
  const auto byte = static_cast<uint8_t>(input.front());
  input.remove_prefix(1);
  return byte % count;
}

std::string_view TakeUntil(std::string_view& input, char separator) {
  const std::string_view front = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(front.size() + 1, input.size()));
  return front;
}

std::string Seed(std::initializer_list<uint8_t> choices, std::string_view rest) {
  return std::string(choices.begin(), choices.end()).append(rest);
}

}  // namespace hotrow::test
