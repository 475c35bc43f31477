#pragma once

#include <cstddef>
#include <span>

namespace hotrow {

// Moves the first `count` elements to the result. An empty span, which stands for an optional list
// that is absent, gives another.
template <typename T>
std::span<T> TakeFront(std::span<T>& span, size_t count) {
  const std::span<T> front = span.first(span.empty() ? 0 : count);
  span = span.subspan(front.size());
  return front;
}

}  // namespace hotrow
