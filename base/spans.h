// Helpers for std::span.

#pragma once

#include <cstddef>
#include <span>

namespace hotrow {

// Removes the first `count` elements from `span`, and returns them. If `span` is empty, as an
// optional list is when it is absent, so is the result.
template <typename T>
std::span<T> TakeFront(std::span<T>& span, size_t count) {
  const std::span<T> front = span.first(span.empty() ? 0 : count);
  span = span.subspan(front.size());
  return front;
}

}  // namespace hotrow
