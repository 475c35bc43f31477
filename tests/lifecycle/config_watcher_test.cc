#include "lifecycle/config_watcher.h"

#include "base/text.h"
#include "tests/lifecycle/managed_model.h"
#include "tests/support/gated_backend.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;

// Its "config" is the names of the models, with commas between them.
class Watcher : public testing::Test {
 protected:
  Watcher() {
    for (const char* name : {"a", "b"}) dir_.Write(name, Filled(1));
    Must(manager_.Apply(Parse("a")->models));
  }

  absl::StatusOr<ConfigUpdate> Parse(const std::string& text) {
    ++parses_;
    ConfigUpdate update;
    for (const std::string_view name : Split(text, ','))
      update.models.models.push_back({std::string(name), dir_.path() / name});
    return update;
  }

  void Poll() { watcher_.Poll(manager_.context()); }

  std::string Served() {
    std::string names;
    for (const auto& model : engine_.engine().registry().All()) names += model->name();
    return names;
  }

  TempDir dir_;
  GatedBackend backend_;
  TestEngine engine_{backend_, {}};
  TestManager manager_{engine_};
  absl::StatusOr<std::string> text_ = "a";
  size_t parses_ = 0;
  ConfigStatus status_;
  ConfigWatcher watcher_{
      {[this] { return text_; }, [this](const std::string& text) { return Parse(text); }},
      "a",
      manager_.manager(),
      engine_.clock(),
      status_};
};

TEST_F(Watcher, APollAppliesOnlyWhatItHasReadTwiceAndAHangupDoesNotWait) {
  text_ = "b";  // Half written.
  Poll();
  text_ = "b,a";
  Poll();
  EXPECT_EQ(Served(), "a");
  Poll();
  Poll();
  EXPECT_EQ(Served(), "ba");
  text_ = "b";
  watcher_.Reload(manager_.context());
  EXPECT_EQ(Served(), "b");
  EXPECT_EQ(status_.applied, 2);
  EXPECT_EQ(status_.refused, 0);
}

TEST_F(Watcher, ABadConfigIsCountedOnceAndTriedAgainWithBackoffUntilItsFilesArrive) {
  text_ = "b,c";
  parses_ = 0;
  for (int poll = 0; poll < 9; ++poll) {
    Poll();
    engine_.clock().Advance(500ms);
  }
  EXPECT_EQ(parses_, 3);  // At 0.5, 1.5 and 3.5 seconds.
  EXPECT_EQ(status_.refused, 1);
  EXPECT_TRUE(status_.is_refused);
  EXPECT_EQ(Served(), "a");

  dir_.Write("c", Filled(1));
  engine_.clock().Advance(4s);
  Poll();
  EXPECT_EQ(Served(), "bc");
  EXPECT_FALSE(status_.is_refused);
}

TEST_F(Watcher, ModelsAreNotLoadedAgainToMeetTheSameFault) {
  dir_.Write("c", Filled(NAN));
  text_ = "b,c";
  for (int poll = 0; poll < 5; ++poll) {
    Poll();
    engine_.clock().Advance(1h);
  }
  EXPECT_EQ(manager_.loads(), 1 + 2);
  dir_.Write("c", Filled(1, 20));
  Poll();
  EXPECT_EQ(Served(), "bc");
}

TEST_F(Watcher, AConfigThatIsTakenBackWhileItLoadsIsNeverApplied) {
  text_ = "b";
  manager_.during_load = [this] { text_ = "a"; };
  watcher_.Reload(manager_.context());
  EXPECT_EQ(Served(), "a");
  EXPECT_EQ(status_.applied + status_.refused, 0);
}

TEST_F(Watcher, AConfigThatCannotBeReadIsRefusedUntilItIsPutBack) {
  text_ = NotFound("no such file");
  Poll();
  Poll();
  EXPECT_TRUE(status_.is_refused);
  text_ = "a";
  Poll();
  Poll();
  EXPECT_FALSE(status_.is_refused);
  EXPECT_EQ(status_.applied, 0);
  EXPECT_EQ(Served(), "a");
}

}  // namespace
}  // namespace hotrow::test
