// Turns a lack of memory or threads, which the standard library reports by throwing, into a status.

#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <system_error>

#include "base/status.h"

namespace hotrow {

// Returns what `work` does, which is a Status or a StatusOr. If memory or threads run out in it,
// that is UNAVAILABLE, since trying again may succeed.
auto CatchExhaustion(const auto& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return Unavailable("memory ran out");
  } catch (const std::system_error& error) {
    return Unavailable("the system refused a thread or another resource: {}", error.what());
  }
}

// Makes sure that an Abseil hash map can take `more` entries without allocating. If memory runs out
// while such a map grows by itself, it is left unfit even to be destroyed. This throws with the map
// as it was.
template <typename Map>
void MakeRoom(Map& map, size_t more) {
  if (map.size() + more <= map.capacity() * 6 / 7) return;
  alignas(Map) std::byte storage[sizeof(Map)];
  Map* larger = new (storage) Map;  // It is not destroyed if reserve() throws.
  larger->reserve(std::max(map.size() + more, map.capacity()));
  larger->insert(map.begin(), map.end());
  map.swap(*larger);
  std::destroy_at(larger);
}

}  // namespace hotrow
