// Stands in for a vendor's runtime that aborts when it is first called.

#include <cstdlib>

extern "C" __attribute__((visibility("default"))) void HotrowOpenRuntime() { std::abort(); }
