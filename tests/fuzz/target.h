// A fuzz target: a function that feeds any bytes to some of the product's parsers, and seeds for
// the fuzzer to start from. Not thread-safe.

#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace hotrow::test {

struct FuzzTarget {
  // OK if the product took the input all the way, or else its refusal. Throws if it broke a
  // promise.
  absl::Status Run(std::string_view input) const;

  std::string_view name;
  absl::Status (*feed)(std::string_view input);
  std::vector<std::string> (*seeds)();  // The product takes every one.
};

FuzzTarget CheckpointTarget();
FuzzTarget ConfigTarget();
FuzzTarget RequestTarget();
FuzzTarget ScoreTarget();
FuzzTarget TraceTarget();
std::span<const FuzzTarget> FuzzTargets();

// Throws unless `kept`.
void Require(bool kept, std::string_view promise);

// An input opens with a byte for each of its target's choices. This takes one, as a number below
// `count`.
size_t TakeChoice(std::string_view& input, size_t count);

// Takes what comes before the first `separator`, and that too.
std::string_view TakeUntil(std::string_view& input, char separator);

std::string Seed(std::initializer_list<uint8_t> choices, std::string_view rest);

}  // namespace hotrow::test
