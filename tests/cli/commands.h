// A fixture for tests of the real program.

#pragma once

#include <string>
#include <vector>

#include "tests/cli/process.h"
#include "tests/support/matchers.h"

namespace hotrow::test {

class Commands : public testing::Test {
 protected:
  static std::vector<std::string> Serve(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(),
                     {"serve", "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"});
    return arguments;
  }

  static Finished Lookup(const Process& server, std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(),
                     {"lookup", fmt::format("--target=127.0.0.1:{}", server.Port())});
    return Hotrow(arguments);
  }

  // The command must fail with one message, after any log lines.
  static std::string Complaint(const Finished& finished) {
    EXPECT_NE(finished.code, 0);
    EXPECT_LT(finished.code, 128);
    EXPECT_THAT(finished.err, testing::MatchesRegex("(time=[^\n]*\n)*hotrow: [^\n]*\n"));
    return finished.err;
  }

  std::string Path(const std::string& name) const { return dir_.path() / name; }

  TempDir dir_;
  const std::string checkpoint_ =
      dir_.Write("shop.safetensors",
                 Safetensors({CountingMatrix("item", 10, 2), CountingMatrix("user", 5, 12)}));
};

}  // namespace hotrow::test
