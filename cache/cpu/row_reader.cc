#include "cache/cpu/row_reader.h"

#include <liburing.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <latch>
#include <utility>
#include <vector>

#include "base/bits.h"
#include "base/log.h"
#include "base/status.h"
#include "base/threads/mutex.h"

namespace hotrow::cache {
namespace {

// Calls pread from the caller and from a pool's threads, since one thread cannot keep a disk busy.
class PreadReader final : public RowReader {
 public:
  explicit PreadReader(std::shared_ptr<ThreadPool> threads) : threads_(std::move(threads)) {}

  void Read(std::span<RowRead> reads) override {
    const auto work = std::make_shared<ParallelReads>(reads);
    for (size_t i = std::min(reads.size() / kReadsPerThread, kPreadThreads); i > 0; --i) {
      if (!threads_->Post([work] { work->ReadRemaining(); })) break;
    }
    work->ReadRemaining();
    work->unfinished.wait();
  }

 private:
  static constexpr size_t kReadsPerThread = 8;

  struct ParallelReads {
    explicit ParallelReads(std::span<RowRead> all) : reads(all), unfinished(std::ssize(all)) {}

    void ReadRemaining() {
      for (size_t i = next++; i < reads.size(); i = next++) {
        reads[i].status = reads[i].file->Read(reads[i].offset, reads[i].out);
        unfinished.count_down();
      }
    }

    const std::span<RowRead> reads;
    std::atomic<size_t> next = 0;
    std::latch unfinished;
  };

  const std::shared_ptr<ThreadPool> threads_;
};

// One io_uring instance. Not thread-safe.
class Ring {
 public:
  static constexpr size_t kDepth = 256;

  static absl::StatusOr<std::unique_ptr<Ring>> Create() {
    io_uring ring{};
    if (const int error = io_uring_queue_init(kDepth, &ring, 0); error < 0) {
      errno = -error;
      return ErrnoStatus("io_uring");
    }
    std::unique_ptr<Ring> owned(new Ring(ring));
    // This feature arrived in Linux 5.6 together with IORING_OP_READ, which the reader needs.
    if ((ring.features & IORING_FEAT_RW_CUR_POS) == 0) {
      return FailedPrecondition("io_uring: it needs Linux 5.6 or later");
    }
    return owned;
  }

  Ring(const Ring&) = delete;
  ~Ring() { io_uring_queue_exit(&ring_); }

  // Whether the ring holds reads that the kernel did not accept. If so, it must not be used again.
  bool broken() const { return io_uring_sq_ready(&ring_) > 0; }

  // Performs at most kDepth reads, and appends those that did not succeed to `unread`.
  void Read(std::span<RowRead> reads, std::vector<RowRead*>& unread) {
    PlanTransfers(reads);
    for (size_t i = 0; i < reads.size(); ++i) {
      const Transfer& transfer = transfers_[i];
      io_uring_sqe* entry = io_uring_get_sqe(&ring_);
      io_uring_prep_read(entry, reads[i].file->descriptor(), transfer.to,
                         static_cast<unsigned>(transfer.range.bytes), transfer.range.offset);
      io_uring_sqe_set_data64(entry, i);
    }
    const size_t submitted = std::max(io_uring_submit(&ring_), 0);
    for (size_t i = submitted; i < reads.size(); ++i) unread.push_back(&reads[i]);

    for (size_t left = submitted; left > 0;) {
      io_uring_cqe* completion = nullptr;
      // The kernel may still write to the rows, so no error is a reason to stop waiting.
      if (io_uring_wait_cqe_nr(&ring_, &completion, static_cast<unsigned>(left)) < 0) continue;
      const uint64_t i = io_uring_cqe_get_data64(completion);
      if (!Complete(transfers_[i], completion->res, reads[i])) unread.push_back(&reads[i]);
      io_uring_cqe_seen(&ring_, completion);
      --left;
    }
  }

 private:
  // The range that the kernel reads. It is the row, or with direct I/O the blocks that contain it.
  struct Transfer {
    ByteRange range;
    std::byte* to;
  };

  explicit Ring(const io_uring& ring) : ring_(ring) {}

  void PlanTransfers(std::span<const RowRead> reads) {
    transfers_.clear();
    size_t bytes = 0;
    for (const RowRead& read : reads) {
      transfers_.push_back({read.file->BlocksOf({read.offset, read.out.size()}), read.out.data()});
      if (read.file->direct()) bytes += RoundUp(transfers_.back().range.bytes, Block::kBytes);
    }
    if (blocks_.size() * Block::kBytes < bytes) blocks_.resize(bytes / Block::kBytes);
    Block* next = blocks_.data();
    for (size_t i = 0; i < reads.size(); ++i) {
      if (!reads[i].file->direct()) continue;
      transfers_[i].to = reinterpret_cast<std::byte*>(next);
      next += CeilDiv(transfers_[i].range.bytes, Block::kBytes);
    }
  }

  static bool Complete(const Transfer& transfer, int result, const RowRead& read) {
    const size_t skipped = read.offset - transfer.range.offset;
    if (std::cmp_less(result, skipped + read.out.size())) return false;
    if (read.file->direct()) std::memcpy(read.out.data(), transfer.to + skipped, read.out.size());
    return true;
  }

  io_uring ring_;
  std::vector<Transfer> transfers_;
  std::vector<Block> blocks_;
};

class UringReader final : public RowReader {
 public:
  explicit UringReader(std::unique_ptr<Ring> first) { idle_.push_back(std::move(first)); }

  void Read(std::span<RowRead> reads) override {
    std::unique_ptr<Ring> ring = Take();
    std::vector<RowRead*> unread;
    while (!reads.empty() && ring != nullptr) {
      const std::span group = reads.first(std::min(reads.size(), Ring::kDepth));
      ring->Read(group, unread);
      if (ring->broken()) ring.reset();
      reads = reads.subspan(group.size());
    }
    // Reads that io_uring did not complete are tried with pread, which reports any error.
    for (RowRead& read : reads) unread.push_back(&read);
    for (RowRead* read : unread) read->status = read->file->Read(read->offset, read->out);

    const MutexLock lock(mutex_);
    if (ring != nullptr) idle_.push_back(std::move(ring));
  }

 private:
  // Returns an idle ring or a new one, or null if a new one cannot be created.
  std::unique_ptr<Ring> Take() {
    const MutexLock lock(mutex_);
    if (idle_.empty()) return Ring::Create().value_or(nullptr);
    std::unique_ptr<Ring> ring = std::move(idle_.back());
    idle_.pop_back();
    return ring;
  }

  Mutex mutex_;
  std::vector<std::unique_ptr<Ring>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowReader>> RowReader::Create(
    Reader kind, std::shared_ptr<ThreadPool> pread_threads) {
  if (kind != Reader::kPread) {
    auto ring = Ring::Create();
    if (ring.ok()) return std::make_unique<UringReader>(*std::move(ring));
    if (kind == Reader::kIoUring) return WithContext("cache.reader", ring.status());
    Log(LogLevel::kInfo, "cache misses will be read with pread",
        {{"reason", Message(ring.status())}});
  }
  return std::make_unique<PreadReader>(std::move(pread_threads));
}

}  // namespace hotrow::cache
