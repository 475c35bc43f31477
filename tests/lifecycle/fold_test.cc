#include "lifecycle/fold.h"

#include <array>
#include <numeric>

#include "tests/lifecycle/managed_model.h"
#include "tests/support/gated_backend.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

class Folding : public testing::Test {
 protected:
  ModelOptions InFolder(ModelOptions options) const {
    options.name = "m";
    options.checkpoint = folder_.path();
    return options;
  }

  absl::Status FoldWith(const ModelOptions& options, bool from_config = true,
                        bool prune = false) const {
    return Fold({InFolder(options), from_config}, {1, folder_.path() / "1"}, prune).status();
  }

  std::vector<std::string> Names(const std::string& subfolder) const {
    std::vector<std::string> names;
    for (const auto& entry : Must(EntriesOf(folder_.path() / subfolder)))
      names.push_back(std::filesystem::path(entry).stem());
    return names;
  }

  // What a server that starts now has.
  struct Served {
    std::vector<float> values;
    uint64_t id;
    uint64_t snapshot;
    LogPosition position;
  };

  absl::StatusOr<Served> Start(const ModelOptions& options, const std::vector<int64_t>& ids) {
    TestEngine engine(backend_, {{.tensors = {}}});
    ManagedModel model(engine, folder_, options);
    HOTROW_RETURN_IF_ERROR(model.Start());
    const auto ticket =
        engine.Send({.features = {"a"}, .lengths = std::vector(ids.size(), 1U), .ids = ids});
    HOTROW_RETURN_IF_ERROR(ticket->status());
    const ModelVersion& version = *ticket->outcome().reply.version;
    return Served{ticket->values(), version.id(), version.deltas->snapshot(),
                  version.deltas->state().applied};
  }

  static ModelOptions At(std::optional<Precision> precision) {
    return {.defaults = {.precision = precision}};
  }

  VersionsDir folder_;
  GatedBackend backend_;
};

TEST_F(Folding, ChangesNoBitWhateverThePrecisionsOfTheFoldAndTheServer) {
  constexpr std::array kPrecisions = {Precision::kFp32, Precision::kFp16, Precision::kFp8,
                                      Precision::kInt8, Precision::kInt4};
  std::vector<int64_t> all(20);
  std::iota(all.begin(), all.end(), 0);
  Random random(1);
  // The deltas have other magnitudes than the base, so a scale that was chosen anew would differ.
  for (const float magnitude : {1.0F, 1e-7F}) {
    TestTensor rows = RandomMatrix("a.rows", 15, 6, random);
    Scale(rows, magnitude);
    folder_.Publish(1, Filled(magnitude, all.size(), 6));
    folder_.AddDelta(1, 1, {SetRows("a", {all.begin(), all.begin() + 15}, 6, 0)[0], rows});
    for (const Precision served : kPrecisions) {
      remove_all(folder_.path() / "1/snapshots");
      const Served replayed = Must(Start(At(served), all));
      for (const Precision folded : kPrecisions) {
        remove_all(folder_.path() / "1/snapshots");
        Must(FoldWith(At(folded)));
        const Served now = Must(Start(At(served), all));
        EXPECT_THAT(
            now, testing::FieldsAre(replayed.values, replayed.id, testing::_, replayed.position));
        if (folded != Precision::kFp32 || served == Precision::kInt8) {
          EXPECT_EQ(now.snapshot, folded == served || folded == Precision::kFp32 ? 1 : 0);
        }
      }
    }
    remove_all(folder_.path() / "1");
  }
}

TEST_F(Folding, ASnapshotThatWasFoldedWithAnotherIdMapIsNeverServed) {
  folder_.Publish(1, Filled(0));
  folder_.AddDelta(1, 1, SetRows("a", {13, 4, 5}, 4, 7));
  const ModelOptions hashed{.tables = {{.name = "a", .settings = {.id_map = IdMapping::kModulo}}}};
  Must(FoldWith({}, false));
  EXPECT_EQ(Must(Start(hashed, {3})).values[0], 7);
  rename(folder_.path() / "1/deltas", folder_.path() / "aside");
  EXPECT_THAT(Start(hashed, {3}).status(), IsError(Code::kUnavailable));
  EXPECT_THAT(FoldWith(hashed), IsError(Incomplete.code, "id_map none", "delta 1 is missing"));
  rename(folder_.path() / "aside", folder_.path() / "1/deltas");
  Must(FoldWith(hashed));
  EXPECT_THAT(Must(Start(hashed, {3})),
              testing::FieldsAre(testing::Each(7), testing::_, 1, testing::_));

  folder_.AddDelta(1, 2, SetRows("a", {21, 22, 23}, 4, 7));
  EXPECT_THAT(FoldWith({}, false), IsError(Code::kFailedPrecondition, "have no row", "--config"));
}

TEST_F(Folding, ARunningServerMovesToASnapshotOnlyToFreeItsOverlay) {
  for (const Placement placement : {Placement::kResident, Placement::kCached}) {
    folder_.Publish(1, Filled(0));
    TestEngine engine(backend_, {{.tensors = {}}});
    ManagedModel model(
        engine, folder_,
        {.versions = {.overlay_size = 100}, .defaults = {.settings = {.placement = placement}}});
    Must(model.Start());
    for (uint64_t delta = 1; delta <= 4; ++delta) {
      folder_.AddDelta(
          1, delta,
          SetRows("a", delta == 3 ? std::vector<int64_t>{0, 1, 2} : std::vector<int64_t>{0}, 4,
                  static_cast<float>(delta)));
      model.Poll();
      Must(FoldWith({}, true, true));
      for (int i = 0; i < 2; ++i) model.Poll();
      EXPECT_THAT(engine.Send(Bag({0}))->rows(), ElementsAre(delta));
    }
    EXPECT_EQ(model.loads(), placement == Placement::kResident ? 1 : 5);
    EXPECT_EQ(model.snapshot().version->devices[0].tables->overlay_bytes(), 0);
    EXPECT_EQ(model.snapshot().version_set.replaced, 0);
    EXPECT_THAT(Names("1/snapshots"), ElementsAre("3", "4"));
    EXPECT_THAT(Names("1/deltas"), ElementsAre("4"));
    remove_all(folder_.path() / "1");
  }
}

TEST_F(Folding, ADamagedSnapshotIsPassedOver) {
  folder_.Publish(1, Filled(0));
  for (const uint64_t delta : {1, 2}) {
    folder_.AddDelta(1, delta, SetRows("a", {9}, 4, static_cast<float>(delta)));
    Must(FoldWith({}, true, true));
  }
  std::string bytes = Must(ReadFile(folder_.path() / "1/snapshots/2/model.safetensors", kMiB));
  bytes.back() = 0;
  folder_.Write("1/snapshots/2/model.safetensors", bytes);
  EXPECT_THAT(Must(Start({}, {9})),
              testing::FieldsAre(testing::Each(2), testing::_, 1, testing::_));
}

}  // namespace
}  // namespace hotrow::test
