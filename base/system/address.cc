#include "base/system/address.h"

#include <netdb.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>
#include <tuple>
#include <vector>

#include "base/status.h"
#include "base/system/file.h"
#include "base/text.h"
#include "base/units.h"

namespace hotrow {
namespace {

using Resolved = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

absl::StatusOr<Resolved> Resolve(const Address& address) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  const std::string port = std::to_string(address.port);
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &first)) {
    return InvalidArgument("{}", gai_strerror(error));
  }
  return Resolved(first, freeaddrinfo);
}

// Returns 0 or an errno.
int TryBind(const addrinfo& address) {
  const Descriptor probe(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;  // As servers do, so that the connections of a past run are no obstacle.
  const bool bound = probe.valid() &&
                     setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                     bind(probe.get(), address.ai_addr, address.ai_addrlen) == 0;
  return bound ? 0 : errno;
}

}  // namespace

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

absl::StatusOr<Address> ParseAddress(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto port = ParseNumber<uint16_t>(text.substr(colon + 1));
  if (colon == std::string_view::npos || !port || host.empty() ||
      bracketed != (host.find(':') != std::string_view::npos)) {
    return InvalidArgument("{} is not HOST:PORT, such as 127.0.0.1:50051 or [::]:50051",
                           Quote(text));
  }
  return Address{std::string(host), *port};
}

absl::StatusOr<std::string> ParseTarget(std::string_view text) {
  std::vector<std::string_view> addresses = {text};
  if (text.starts_with("ipv4:") || text.starts_with("ipv6:")) {
    addresses = Split(text.substr(text.find(':') + 1), ',');
  } else if (text.starts_with("dns://")) {
    addresses = {text.substr(text.rfind('/') + 1)};
  }
  for (const std::string_view each : addresses) {
    const absl::StatusOr<Address> address = ParseAddress(each);
    if (address.ok() && address->port != 0 && each.find_first_of(" ,/") == std::string_view::npos &&
        Printable(each) == each)
      continue;
    return InvalidArgument(
        "{} is not a target, such as host:50051, dns:///name:50051 or "
        "'ipv4:10.0.0.1:50051,10.0.0.2:50051'",
        Quote(text));
  }
  return std::string(text);
}

absl::Status CheckCanListen(const Address& address) {
  const std::string what = "cannot listen on " + address.ToString();
  HOTROW_ASSIGN_OR_RETURN(const Resolved first, WithContext(what, Resolve(address)));

  // One address that works is enough ("localhost" may include ::1 on a host without IPv6), unless
  // another is taken.
  int error = -1;
  for (const addrinfo* each = first.get(); each != nullptr && error != EADDRINUSE;
       each = each->ai_next) {
    if (const int result = TryBind(*each); error != 0 || result == EADDRINUSE) error = result;
  }
  if (error == 0) return absl::OkStatus();
  errno = error;
  return ErrnoStatus(what);
}

void WakeListener(const Address& address) {
  const absl::StatusOr<Resolved> resolved = Resolve(address);
  if (!resolved.ok()) return;
  const addrinfo& first = **resolved;
  const Descriptor fd(socket(first.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (fd.valid()) std::ignore = connect(fd.get(), first.ai_addr, first.ai_addrlen);
}

}  // namespace hotrow
