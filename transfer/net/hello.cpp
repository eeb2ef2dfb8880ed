#include "transfer/net/hello.h"

#include <algorithm>
#include <string>

#include <fmt/core.h>

#include "transfer/net/frame.h"
#include "transfer/wire.capnp.h"

namespace sluice::transfer {
namespace {

const char* port_of(Service service) {
  return service == Service::control ? "a coordinator's port" : "a worker's data port";
}

[[noreturn]] void refuse(const std::string& reason) { throw Error(Errc::protocol, reason); }

}  // namespace

Frame encode(const Hello& hello) {
  capnp::MallocMessageBuilder message;
  auto root = message.initRoot<schema::Hello>();
  root.setOldestVersion(hello.oldest_version);
  root.setNewestVersion(hello.newest_version);
  root.setService(static_cast<schema::Hello::Service>(hello.service));
  root.setHasSecret(hello.has_secret);
  return to_frame(message);
}

std::uint16_t check_hello(const Hello& ours, std::span<const std::uint64_t> theirs) {
  const Hello peer = read_frame<schema::Hello>(theirs, [](schema::Hello::Reader root) {
    return Hello{root.getOldestVersion(), root.getNewestVersion(),
                 static_cast<Service>(root.getService()), root.getHasSecret()};
  });
  if (peer.oldest_version > ours.newest_version || peer.newest_version < ours.oldest_version) {
    refuse(fmt::format("the peer speaks protocol versions {} to {}, and this build {} to {}",
                       peer.oldest_version, peer.newest_version, ours.oldest_version,
                       ours.newest_version));
  }
  if (peer.service != ours.service) {
    refuse(fmt::format("wrong port: this side of the connection is for {}, and the other for {}",
                       port_of(ours.service), port_of(peer.service)));
  }
  if (peer.has_secret && !ours.has_secret) {
    refuse("the peer uses a secret, and this side has none; give it with --secret-file");
  }
  if (!peer.has_secret && ours.has_secret) {
    refuse("this side uses a secret, and the peer has none; both need the same --secret-file");
  }
  return std::min(ours.newest_version, peer.newest_version);
}

}  // namespace sluice::transfer
