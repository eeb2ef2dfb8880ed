#pragma once

#include <string_view>

#include "transfer/net/connection.h"

namespace sluice::transfer {

// Has both sides prove that they know the secret, by a TLS handshake, and leaves the connection
// unencrypted. That authenticates the peers, but does not stop someone who can read or change the
// packets.
[[nodiscard]] Async<> prove_secret(Connection& connection, const TlsContext& context, Side side,
                                   std::string_view transcript);

}  // namespace sluice::transfer
