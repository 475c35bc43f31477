// Tables of any magnitude, and values that are not finite, through the whole engine.

#include <cmath>

#include "tests/lifecycle/managed_model.h"
#include "tests/support/devices.h"
#include "tests/support/gated_backend.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

class Values : public DeviceTest {};

// Eighths of a power of two lose nothing at these precisions, so the answers are exact.
TEST_P(Values, AScaledTableGivesItsValuesInGathersShortBagsLongBagsAndDeltas) {
  for (const Precision precision :
       {Precision::kFp8, Precision::kFp16, Precision::kInt8, Precision::kInt2}) {
    for (const float unit : {0x1p-30F, 0x1p20F}) {
      TestTensor matrix = CountingMatrix("a", 8, 20);
      Scale(matrix, unit);
      const VersionsDir folder;
      folder.Publish(1, Safetensors({matrix}));
      TestEngine engine(backend(), {{.tensors = {}}});
      ManagedModel model(
          engine, folder,
          {.tables = {{.name = "a"},
                      {.name = "each", .tensor = "a", .settings = {.pooling = Pooling::kNone}}},
           .defaults = {.precision = precision}});
      Must(model.Start());
      EXPECT_THAT(engine.Send({.features = {"each"}, .lengths = {2}, .ids = {0, 6}})->rows(),
                  ElementsAre(unit, 7 * unit));
      EXPECT_THAT(engine.Send(Bag({1, 2}))->rows(), ElementsAre(5 * unit));
      EXPECT_THAT(engine.Send(Bag(std::vector<int64_t>(300, 1)))->rows(), ElementsAre(600 * unit));
      folder.AddDelta(1, 1, SetRows("a", {1}, 20, -12 * unit));
      model.Poll();
      EXPECT_THAT(engine.Send(Bag({1, 2}))->rows(), ElementsAre(-9 * unit));
    }
  }
}

TEST_P(Values, AVersionThatIsNotFiniteIsRefusedAtEveryPlacement) {
  for (const Placement placement : {Placement::kResident, Placement::kMapped, Placement::kCached}) {
    const VersionsDir folder;
    folder.Publish(1, Filled(1));
    TestEngine engine(backend(), {{.tensors = {}}});
    ManagedModel model(engine, folder, {.defaults = {.settings = {.placement = placement}}});
    Must(model.Start());
    folder.Publish(2, Filled(NAN));
    folder.AddDelta(1, 1, SetRows("a", {0}, 4, INFINITY));
    model.Poll();
    EXPECT_THAT(model.numbers(), ElementsAre(1));
    EXPECT_EQ(model.snapshot().version_set.refused, 1);
    EXPECT_THAT(engine.Send(Bag({0}))->rows(), ElementsAre(1));
  }
}

INSTANTIATE_TEST_SUITE_P(, Values, testing::ValuesIn(AllDevices()), DeviceTest::NameOf);

}  // namespace
}  // namespace hotrow::test
