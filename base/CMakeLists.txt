hotrow_library(base
  SOURCES checksum.cc clock.cc log.cc text.cc units.cc system/address.cc system/file.cc
          system/mapping.cc system/pages.cc system/resources.cc threads/thread_pool.cc
  PUBLIC absl::any_invocable absl::status absl::statusor absl::strings fmt::fmt Threads::Threads
  PRIVATE absl::time spdlog::spdlog ZLIB::ZLIB)
