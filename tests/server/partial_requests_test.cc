#include "server/limits/partial_requests.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <deque>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "server/net/listening_sockets.h"
#include "tests/support/fake_clock.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class PartialRequestsTest : public testing::Test {
 protected:
  static constexpr size_t kLimit = 1000 * kKiB;
  static constexpr size_t kLargest = 400 * kKiB;

  // Both ends of a connection over loopback.
  struct Client {
    std::string name;
    Descriptor near;
    Descriptor far;
    std::deque<PartialRequests::Entry> calls;
  };

  Client& Connect(std::string name, int calls = 1) {
    sockaddr address{};
    socklen_t size = sizeof address;
    const int port = listening_.sockets[0].get();
    getsockname(port, &address, &size);
    Descriptor near(socket(AF_INET, SOCK_STREAM, 0));
    EXPECT_EQ(connect(near.get(), &address, size), 0);
    Client& client = clients_.emplace_back(
        Client{std::move(name), std::move(near), Descriptor(accept(port, nullptr, nullptr))});
    requests_.AddConnection(client.far.get(), client.name);
    for (int i = 0; i < calls; ++i) BeginCall(client);
    return client;
  }

  void BeginCall(Client& client) {
    const std::string call = client.name + std::to_string(client.calls.size());
    requests_.Add(client.calls.emplace_back([this, call] { evicted_.push_back(call); }),
                  client.name);
  }

  // The server's end reads it all, as gRPC would.
  static void Send(const Client& client, size_t kibibytes) {
    std::vector<char> piece(kKiB);
    for (size_t i = 0; i < kibibytes; ++i) {
      ASSERT_EQ(write(client.near.get(), piece.data(), kKiB), kKiB);
      ASSERT_EQ(recv(client.far.get(), piece.data(), kKiB, MSG_WAITALL), kKiB);
    }
  }

  std::vector<std::string> Evicted() {
    clock_.Advance(std::chrono::seconds(1));
    return std::exchange(evicted_, {});
  }

  const ListeningSockets listening_ = *ListenOn({"127.0.0.1"});
  FakeClock clock_;
  std::deque<Client> clients_;
  std::vector<std::string> evicted_;
  PartialRequests requests_{kLimit, kLargest, clock_};
};

TEST_F(PartialRequestsTest, AStalledRequestGivesWayToOlderAndLargerOnesThatMove) {
  const Client& old = Connect("old");
  Send(old, 300);
  Send(Connect("stalled"), 300);
  Send(Connect("small"), 20);
  EXPECT_THAT(Evicted(), IsEmpty());
  Send(old, 90);
  Send(Connect("new"), 390);
  EXPECT_THAT(Evicted(), ElementsAre("stalled0"));
  EXPECT_THAT(Evicted(), IsEmpty());
}

TEST_F(PartialRequestsTest, AConnectionKeepsAsManyOfItsOldestCallsAsCouldFit) {
  Send(Connect("c", 5), 1100);
  EXPECT_THAT(Evicted(), ElementsAre("c4", "c3", "c2"));
}

TEST_F(PartialRequestsTest, ALoneRequestMayPassTheLimit) {
  requests_.SetLimit(100 * kKiB);
  Send(Connect("large"), 390);
  Send(Connect("small"), 20);
  EXPECT_THAT(Evicted(), IsEmpty());
  Send(Connect("next"), 390);
  EXPECT_THAT(Evicted(), ElementsAre("large0"));
}

TEST_F(PartialRequestsTest, ARequestThatIsTooLargeToServeMayNot) {
  Send(Connect("huge"), 1100);
  EXPECT_THAT(Evicted(), ElementsAre("huge0"));
}

TEST_F(PartialRequestsTest, CancelledCallsDoNotAddUpOnAConnectionThatAlwaysHasAnother) {
  Client& client = Connect("c");
  for (size_t call = 0; call < 10; ++call) {
    Send(client, 300);
    EXPECT_THAT(Evicted(), IsEmpty());
    BeginCall(client);
    requests_.Remove(client.calls[call], 0);
  }
}

TEST_F(PartialRequestsTest, WholeRequestsDoNotCount) {
  Client& client = Connect("c", 4);
  for (int round = 0; round < 20; ++round) {
    BeginCall(client);
    Send(client, 100);
    requests_.Remove(client.calls.back(), 100 * kKiB);
    EXPECT_THAT(Evicted(), IsEmpty());
  }
}

TEST_F(PartialRequestsTest, WhatACancelledCallSentIsForgotten) {
  Client& client = Connect("c");
  Send(client, 1100);
  requests_.Remove(client.calls.back(), 0);
  EXPECT_THAT(Evicted(), IsEmpty());
  for (int i = 0; i < 4; ++i) BeginCall(client);
  EXPECT_THAT(Evicted(), IsEmpty());
}

TEST(PeerName, IsSpeltAsGrpcDoes) {
  const auto name = [](const char* host) {
    const addrinfo hints{.ai_flags = AI_NUMERICHOST};
    addrinfo* found = nullptr;
    EXPECT_EQ(getaddrinfo(host, "7", &hints, &found), 0);
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
    return PeerName(*found->ai_addr, found->ai_addrlen);
  };
  EXPECT_EQ(name("127.0.0.1"), "ipv4:127.0.0.1:7");
  EXPECT_EQ(name("::ffff:127.0.0.1"), "ipv4:127.0.0.1:7");
  EXPECT_EQ(name("::1"), "ipv6:%5B::1%5D:7");
  EXPECT_EQ(name("fe80::1%1"), "ipv6:%5Bfe80::1%251%5D:7");
}

}  // namespace
}  // namespace hotrow::test
