// Keyed tables that deltas insert keys into, and delete them from.

#include <array>
#include <numeric>
#include <thread>

#include "backends/gpu/gpu_backend.h"
#include "cache/stats/report.h"
#include "lifecycle/deltas/delta_writer.h"
#include "lifecycle/warm_start.h"
#include "tables/formats/checkpoint.h"
#include "tests/emulator/emulated_gpu.h"
#include "tests/lifecycle/keyed_model.h"
#include "tests/support/devices.h"
#include "tests/support/gated_backend.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

KeyedRows Counting(int64_t first, int64_t count) {
  KeyedRows rows;
  for (int64_t key = first; key < first + count; ++key) rows.emplace_back(key, key);
  return rows;
}

std::vector<int64_t> KeysOf(const KeyedRows& rows) {
  std::vector<int64_t> keys;
  for (const auto& [key, value] : rows) keys.push_back(key);
  return keys;
}

// What a keyed table should hold, by the manual's rules.
class Dictionary {
 public:
  Dictionary(const KeyedRows& base, UnknownIds policy) : rows_(base.begin(), base.end()) {
    if (policy == UnknownIds::kZero) return;
    fallback_ = policy == UnknownIds::kFirstRow ? base.front() : base.back();
  }

  void Apply(const KeyedRows& rows, const std::vector<int64_t>& deletes) {
    for (const int64_t key : deletes) {
      if (key == kNoKey) continue;
      rows_.erase(key);
      if (fallback_.first == key) fallback_.second = 0;
    }
    for (const auto& [key, value] : rows) {
      rows_[key] = value;
      if (fallback_.first == key) fallback_.second = value;
    }
  }

  std::vector<float> Lookup(const std::vector<int64_t>& keys) const {
    std::vector<float> values;
    for (const int64_t key : keys)
      values.push_back(key != kNoKey && rows_.contains(key) ? rows_.at(key) : fallback_.second);
    return values;
  }

 private:
  std::map<int64_t, float> rows_;
  std::pair<int64_t, float> fallback_ = {kPadding, 0};
};

// Serves a table from one, three and then two shards, while random deltas and folds change it.
void CheckRandomChanges(Backend& backend, const StatedSettings& settings, Precision precision,
                        Random& random) {
  std::vector<int64_t> all = {kNoKey, INT64_MIN, -2, 0};
  while (all.size() < 700) all.push_back(std::ssize(all) * 0x1234'5678'9ABC);
  const auto some_value = [&] { return static_cast<float>(1 + random.Below(15)); };
  KeyedRows base;
  for (size_t i = 1, rows = std::array{1, 2, 30}[random.Below(3)]; i <= rows; ++i)
    base.emplace_back(random.Below(3) == 0 ? kNoKey : all[i], some_value());
  KeyedFolder folder(base);
  Dictionary expected(base, *settings.unknown_ids);
  const ModelOptions options = folder.Options(settings, precision);
  const auto change = [&] {
    const size_t reach = random.Below(3) == 0 ? all.size() : 35;
    KeyedRows rows(random.Below(reach));
    std::vector<int64_t> deletes(random.Below(reach));
    for (auto& row : rows) row = {all[random.Below(reach)], some_value()};
    for (int64_t& key : deletes) key = all[random.Below(reach)];
    folder.Add(rows, deletes);
    expected.Apply(rows, deletes);
    if (random.Below(3) == 0) folder.Fold(options);
  };

  for (const uint32_t count : {1, 3, 2}) {
    KeyedShards shards({&backend}, count, folder, options);
    for (int step = 0; step < 3; ++step) {
      ASSERT_EQ(shards[step % count].Send(Bag(all))->rows(), expected.Lookup(all));
      change();
      shards.Poll();
    }
    ASSERT_EQ(shards[0].Send(Bag(all))->rows(), expected.Lookup(all));
  }
}

class KeysOnDevice : public DeviceTest {};

TEST_P(KeysOnDevice, AgreeWithADictionaryThroughDeltasFoldsAndRestarts) {
  constexpr std::array kPolicies = {UnknownIds::kZero, UnknownIds::kFirstRow, UnknownIds::kLastRow};
  constexpr std::array kPrecisions = {Precision::kFp32, Precision::kFp16, Precision::kBf16,
                                      Precision::kFp8,  Precision::kInt8, Precision::kInt4,
                                      Precision::kInt2};
  Random random(1);
  size_t round = 0;
  for (const Placement placement : kPlacements) {
    for (const Sharding sharding :
         {Sharding::kAuto, Sharding::kTable, Sharding::kColumn, Sharding::kReplicated}) {
      for (const UnknownIds policy : kPolicies) {
        SCOPED_TRACE(testing::Message() << "round " << ++round);
        // A CPU would need any other precision packed first.
        const bool converts = on_gpu() || placement == Placement::kResident;
        const Precision precision = kPrecisions[converts ? round % kPrecisions.size() : 0];
        CheckRandomChanges(backend(),
                           {.unknown_ids = policy, .placement = placement, .sharding = sharding},
                           precision, random);
      }
    }
  }
}

// Each key's row always holds the key, and its neighbours take over the row when it is deleted.
TEST_P(KeysOnDevice, NoReaderSeesTheRowOfAnotherKeyOrAKeyThatItsReplyRulesOut) {
  constexpr int64_t kKeys = 150;
  for (const Placement placement : kPlacements) {
    KeyedFolder folder(Counting(1, kKeys));
    KeyedShards shard({&backend()}, 1, folder,
                      folder.Options({.unknown_ids = UnknownIds::kZero, .placement = placement}));
    const std::vector<int64_t> all = KeysOf(Counting(1, 3 * kKeys));
    std::atomic<size_t> replies = 0;
    const auto read = [&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++replies) {
        const auto ticket = shard[0].Send(Bag(all));
        const auto [lowest, highest] = ticket->outcome().reply.deltas;
        const std::vector<float> rows = ticket->rows();
        for (const int64_t key : all) {
          bool is_possible = false;
          for (uint64_t delta = lowest; delta <= highest; ++delta) {
            const bool is_present = std::cmp_equal((key - 1) / kKeys, delta % 3);
            is_possible |= rows[key - 1] == static_cast<float>(is_present ? key : 0);
          }
          EXPECT_TRUE(is_possible) << key << " gave " << rows[key - 1];
        }
      }
    };
    const std::array readers = {std::jthread(read), std::jthread(read)};
    for (int64_t delta = 1; delta <= 20; ++delta) {
      folder.Add(Counting(1 + delta % 3 * kKeys, kKeys),
                 KeysOf(Counting(1 + (delta - 1) % 3 * kKeys, kKeys)));
      while (std::cmp_less(replies.load(), delta)) std::this_thread::yield();
      shard.Poll();
    }
    EXPECT_EQ(shard.version()->deltas->applied(), 20);
  }
}

TEST_P(KeysOnDevice, TakeNoMoreMemoryForBeingReplacedOverAndOver) {
  for (const Placement placement : kPlacements) {
    KeyedFolder folder(Counting(0, 2000));
    KeyedShards shard({&backend()}, 1, folder, folder.Options({.placement = placement}));
    std::vector<size_t> bytes;
    for (int64_t round = 0; round < 8; ++round) {
      folder.Add(Counting(2000 + 1000 * round, 1000), KeysOf(Counting(1000 * round, 1000)));
      shard.Poll();
      bytes.push_back(shard.version()->memory().host + shard.version()->memory().device);
    }
    EXPECT_THAT(shard[0].Send(Bag({8000, 9999}))->rows(), ElementsAre(8000, 9999));
    // By the third round, every row that stays in a file has been replaced by one in memory.
    EXPECT_THAT(std::span(bytes).subspan(2), testing::Each(bytes[2]));
  }
}

TEST_P(KeysOnDevice, ThatWereInsertedAreCachedAndStayHotThroughAFoldAndANewVersion) {
  KeyedFolder folder(Counting(0, 1000));
  ModelOptions options = folder.Options({.placement = Placement::kCached});
  options.cache = {.size = {.share = 0.5}, .state_file = folder.path() / "state"};
  folder.Add(Counting(5000, 600), KeysOf(Counting(0, 300)));
  const std::vector<int64_t> hot = {400, 998, 5000, 5299, 5599};
  const auto misses = [&](KeyedShards& shards) {
    const uint64_t before = shards[0].Snapshot().cache->tables[0]->misses;
    EXPECT_THAT(shards[0].Send(Bag(hot))->rows(), testing::ElementsAreArray(hot));
    return shards[0].Snapshot().cache->tables[0]->misses - before;
  };
  {
    KeyedShards shard({&backend()}, 1, folder, options);
    EXPECT_EQ(misses(shard), hot.size());
    EXPECT_EQ(misses(shard), 0);
    SaveHotRows(*shard.version());
  }
  folder.Fold(options);  // Every key gets another row.
  KeyedShards shard({&backend()}, 1, folder, options);
  ASSERT_EQ(shard.version()->deltas->snapshot(), 1);
  EXPECT_EQ(misses(shard), 0);
  folder.Publish(2, Counting(100, 6000));
  shard.Poll();
  ASSERT_EQ(shard.version()->number, 2);
  EXPECT_EQ(misses(shard), 0);
}

INSTANTIATE_TEST_SUITE_P(, KeysOnDevice, testing::ValuesIn(AllDevices()), DeviceTest::NameOf);

class Keys : public testing::Test {
 protected:
  std::array<GatedBackend, 2> backends_;
  const Backends one_ = {backends_.data()};
  const Backends two_ = {backends_.data(), &backends_[1]};
};

TEST_F(Keys, AreEachOnOneDeviceOfOneShardWhateverSnapshotsTheShardsStartedFrom) {
  KeyedFolder folder(Counting(0, 3));
  KeyedShards shards(two_, 4, folder, folder.Options());
  folder.Add(Counting(3, 7997));
  shards.Poll();
  folder.Fold(folder.Options());
  ManagedModel restarted(shards[2], folder, folder.Options(), {2, 4});
  Must(restarted.Start());
  ASSERT_EQ(restarted.snapshot().version->deltas->snapshot(), 1);

  uint64_t total = 0;
  for (size_t shard = 0; shard < 4; ++shard) {
    for (const DeviceTables& device : shards[shard].Snapshot().version->devices) {
      EXPECT_NEAR(static_cast<double>(device.keys[0]->size()), 1000, 120);
      total += device.keys[0]->size();
    }
    const std::vector<int64_t> all = KeysOf(Counting(0, 8000));
    EXPECT_THAT(shards[shard].Send(Bag(all))->rows(), testing::ElementsAreArray(all));
  }
  EXPECT_EQ(total, 8000);
}

TEST_F(Keys, ThatAreUnknownAreNamedAndCountedOnceByTheShardThatWasAsked) {
  for (const Sharding sharding :
       {Sharding::kRow, Sharding::kTable, Sharding::kColumn, Sharding::kReplicated}) {
    KeyedFolder folder(Counting(0, 50));
    folder.Add({}, KeysOf(Counting(10, 20)));
    KeyedShards shards(two_, 3, folder, folder.Options({.sharding = sharding}));
    std::vector<int64_t> keys = KeysOf(Counting(5, 40));
    keys[0] = kPadding;
    EXPECT_THAT(shards[1].Send(Bag(keys))->status(),
                IsError(Code::kInvalidArgument, "'a': id 10, at position 5, is not a key"));
    Request unsigned_ids = Bag({3, kPadding});
    unsigned_ids.unsigned_ids = {true};
    EXPECT_THAT(shards[1].Send(unsigned_ids)->status(),
                IsError(Code::kInvalidArgument, "id 18446744073709551615, at position 1"));
    for (size_t shard = 0; shard < 3; ++shard)
      EXPECT_EQ(shards[shard].Snapshot().tables[0].unknown_ids, shard == 1 ? 21 : 0);
  }
}

TEST_F(Keys, ThatAreUnknownFailOnlyTheirOwnRequestOfThoseThatShareACallAndABatch) {
  KeyedFolder folder(Counting(0, 50));
  KeyedShards shards(one_, 2, folder, folder.Options());
  std::vector<std::unique_ptr<Ticket>> tickets;
  for (int64_t key = 40; key < 60; ++key) tickets.push_back(shards[0].Enqueue(Bag({1, 2, key})));
  shards[0].engine().Dispatch();
  for (int64_t key = 40; key < 60; ++key) EXPECT_EQ(tickets[key - 40]->status().ok(), key < 50);
}

TEST_F(Keys, ThatWereDeletedCountInAMeanAndPaddingDoesNot) {
  KeyedFolder folder({{7, 1}, {-2, 6}, {9, 100}});
  folder.Add({{11, 3}}, {7});
  KeyedShards shards(
      one_, 2, folder,
      folder.Options(
          {.pooling = Pooling::kMean, .unknown_ids = UnknownIds::kZero, .padding_id = 9}));
  EXPECT_THAT(shards[0].Send(Bag({7, -2, 9, kPadding, 11}))->rows(), ElementsAre(3));
}

TEST_F(Keys, ThatDoNotFitWaitWithAllOfTheirDeltaAndThoseAfterIt) {
  KeyedFolder folder(Counting(0, 10));
  KeyedShards shard(one_, 1, folder, folder.Options({.unknown_ids = UnknownIds::kZero}));
  backends_[0].SetSpareMemory(0);
  folder.Add({{1, -1}, {20, 20}}, {2});  // It needs no more than it frees.
  folder.Add(Counting(100, 1000), {3});
  folder.Add({{4, -4}});
  for (int poll = 0; poll < 2; ++poll) {
    shard.Poll();
    const auto ticket = shard[0].Send(Bag({1, 2, 20, 3, 100, 4}));
    EXPECT_THAT(ticket->rows(), ElementsAre(-1, 0, 20, 3, 0, 4));
    EXPECT_THAT(ticket->outcome().reply.deltas, testing::FieldsAre(1, 1));
  }
  const DeltaProgress::Report report = shard.version()->deltas->state().report;
  EXPECT_THAT(report.blocked, IsError(Code::kResourceExhausted, "delta 2: its new keys need"));

  const size_t before = shard.version()->memory().host;
  const size_t needed = report.lacks_memory->needed[0].host;
  backends_[0].SetSpareMemory(needed);
  shard.Poll();
  EXPECT_THAT(shard[0].Send(Bag({3, 100, 4}))->rows(), ElementsAre(0, 100, -4));
  EXPECT_FALSE(shard.version()->deltas->state().report.lacks_memory);
  EXPECT_THAT(needed - (shard.version()->memory().host - before), testing::Lt(500));
}

TEST_F(Keys, LoseNoRowToADeltaThatFailsPartWay) {
  KeyedFolder folder(Counting(0, 100));
  folder.Add({}, KeysOf(Counting(0, 30)));
  KeyedShards shard(one_, 1, folder, folder.Options());
  SliceKeys& keys = *shard.version()->devices[0].keys[0];
  const auto at_once = [](absl::FunctionRef<absl::Status()> change) { return change(); };
  Must(keys.Reserve({.inserted = 50}, at_once));
  for (int64_t key = 200; key < 250; ++key) keys.Assign(key);
  EXPECT_FALSE(keys.Insert([](auto) { return Unavailable("it failed"); }).ok());
  keys.Unassign();

  folder.Add(Counting(200, 50));
  shard.Poll();
  EXPECT_EQ(keys.rows(), 120);
  std::vector<int64_t> all = KeysOf(Counting(30, 70));
  std::ranges::copy(KeysOf(Counting(200, 50)), std::back_inserter(all));
  EXPECT_THAT(shard[0].Send(Bag(all))->rows(), testing::ElementsAreArray(all));
}

TEST_F(Keys, ThatWereNotMeasuredAreNotWritten) {
  KeyedFolder folder(Counting(0, 10));
  KeyedShards shard(one_, 1, folder, folder.Options());
  folder.Add(Counting(10, 1000));
  const auto version = shard.version();
  const LogView log = Must(version->log->Look(version->base_id, {}));
  const LogEntry entry = log.RouteFrom(log.Base()).entries.at(0);
  DeltaGrowth growth = Must(DeltaGrowth::Measure(*version, entry.file, 0, {}));
  growth.keys[0].at(0).inserted = 5;
  EXPECT_THAT(WriteDelta(*version, entry, growth, nullptr, {}).status(),
              IsError(Code::kDataLoss, "changed while in use"));
  shard.Poll();
  EXPECT_THAT(shard[0].Send(Bag({10, 1009}))->rows(), ElementsAre(10, 1009));
}

TEST_F(Keys, FillACacheWhoseSizeIsInBytesHoweverFewTheyWereAtFirst) {
  KeyedFolder folder(Counting(0, 1));
  ModelOptions options = folder.Options({.placement = Placement::kCached});
  options.cache = {.size = {.bytes = 16 * kKiB}};
  KeyedShards shard(one_, 1, folder, options);
  EXPECT_EQ(shard[0].Snapshot().cache->capacity_rows, 1024);
}

TEST_F(Keys, ThatDoNotFitOnAGpuWaitUntilItsMemoryIsFree) {
  const auto gpu =
      std::make_shared<emulator::EmulatedGpu>(emulator::GpuOptions{.memory = 256 * kMiB});
  const auto backend = Must(NewGpuBackend(gpu, {.platform = "gpu"}));
  KeyedFolder folder(Counting(0, 10));
  KeyedShards shard({backend.get()}, 1, folder, folder.Options({.unknown_ids = UnknownIds::kZero}));
  gpu::Memory taken = Must(gpu->Allocate(gpu::MemoryKind::kDevice, Must(gpu->FreeMemory()) - kMiB));
  folder.Add(Counting(10, 1000));
  shard.Poll();
  EXPECT_THAT(shard.version()->deltas->state().report.blocked,
              IsError(Code::kResourceExhausted, "more GPU memory on gpu:0"));
  EXPECT_THAT(shard[0].Send(Bag({9, 1009}))->rows(), ElementsAre(9, 0));
  taken = {};
  shard.Poll();
  EXPECT_THAT(shard[0].Send(Bag({9, 1009}))->rows(), ElementsAre(9, 1009));
}

TEST_F(Keys, ThatAreAddedToAFilesTableDoNotCountAgainstTheOverlayAndLeaveMemoryAtAFold) {
  KeyedFolder folder(Counting(0, 10));
  ModelOptions options = folder.Options({.placement = Placement::kMapped});
  options.versions.overlay_size = 1;
  KeyedShards shard(one_, 1, folder, options);
  folder.Add(Counting(10, 10'000), {0, 1});
  shard.Poll();
  const size_t before = shard.version()->memory().host;
  EXPECT_EQ(shard.version()->deltas->applied(), 1);
  folder.Fold(options);
  shard.Poll();  // It finds the snapshot,
  shard.Poll();  // and then loads it.
  EXPECT_THAT(shard[0].Send(Bag({9, 10'009}))->rows(), ElementsAre(9, 10'009));
  EXPECT_LT(shard.version()->memory().host, before - 10'000 * 16);
}

TEST_F(Keys, ThatWereDeletedLeaveNeitherRowNorKeyInASnapshot) {
  const KeyedRows gone = {{0x1111'2222'3333, 1.2345F},
                          {0x4444'5555'6666, 2.3456F},
                          {0x7777'8888'9999, 3.4567F},
                          {0x1234'1234'1234, 4.5678F}};
  KeyedFolder folder({gone[0], {1, 5.6789F}, gone[1], gone[2]});
  folder.Add({gone[3], {2, 2}});
  const auto snapshot_has = [&](const auto& value) {
    folder.Fold(folder.Options());
    bool found = false;
    for (const auto& file :
         Must(EntriesOf(folder.path() / "1/snapshots" / std::to_string(folder.last_delta()))))
      found |= Must(ReadFile(file, kMiB)).find(BytesOf(std::vector{value})) != std::string::npos;
    return found;
  };
  for (const auto& [key, value] : gone) EXPECT_TRUE(snapshot_has(key) && snapshot_has(value));
  folder.Add({}, KeysOf(gone));
  for (const auto& [key, value] : gone) EXPECT_FALSE(snapshot_has(key) || snapshot_has(value));
  EXPECT_TRUE(snapshot_has(5.6789F));
}

TEST_F(Keys, ThatNoTableCanHaveAreLeftOutAndSoAreDeletesOfAPlainTable) {
  KeyedFolder keyed(Counting(1, 2));
  keyed.Add({{kPadding, 7}, {kNoKey, 7}, {3, NAN}, {4, 4}}, {99});
  KeyedShards shard(one_, 1, keyed, keyed.Options({.unknown_ids = UnknownIds::kLastRow}));
  EXPECT_THAT(shard[0].Send(Bag({kNoKey, 3, 4}))->rows(), ElementsAre(2, 2, 4));
  EXPECT_EQ(shard.version()->deltas->state().left_out_rows, 3);

  KeyedFolder plain(Counting(1, 2));
  plain.Add({}, {0, 1});
  KeyedShards other(one_, 1, plain, {.tables = {{.name = "a"}}, .ignored = {"keys"}});
  EXPECT_THAT(other[0].Send(Bag({0, 1}))->rows(), ElementsAre(3));
  EXPECT_EQ(other.version()->deltas->state().left_out_rows, 2);
}

}  // namespace
}  // namespace hotrow::test
