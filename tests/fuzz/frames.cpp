// Fuzzes hellos, control messages, data messages and the status that control messages carry.

#include "base/check.h"
#include "tests/fuzz/target.h"
#include "transfer/data/messages.h"
#include "transfer/net/hello.h"
#include "transfer/rpc/codec.h"
#include "transfer/rpc/status_json.h"

namespace sluice::fuzz {

std::vector<std::string> seeds() {
  const ObjectInfo object{"key", 1, 2, Duration{3}};
  const control::FallbackPeer fallback_peer{{"host", 1}, 2};
  std::vector<std::string> all{to_json({.workers = {{.name = "a"}}, .drains = {{.id = 1}}})};
  for (const transfer::Frame& frame : {
           transfer::encode(transfer::Hello{}),
           transfer::encode(
               transfer::Offer{1, transfer::Origin{}, transfer::kMinChunkBytes, {object}}),
           transfer::encode(transfer::OfferReply{1, {transfer::OfferReply::Answer::have}}),
           transfer::encode(transfer::Chunk{1, 2, 3, 4}),
           transfer::encode(transfer::Found{object}),
           control::encode(control::Join{1, "name", "machine", 2}, 1),
           control::encode(control::Stored{{}, {object}}),
           control::encode(control::Probed{1, ProbeResult{}}),
           control::encode(control::Send{1, fallback_peer.address, {{"key", 1}}}),
           control::encode(control::Fallback{{{"aws", Duration{1}}}, {fallback_peer}}),
           control::encode(control::Listing{{{object, {"a", "b"}}}}, 1),
           control::encode(control::Drain{{"a"}, Duration{1}}, 1),
       }) {
    all.push_back(text_of(std::as_bytes(std::span(frame))));
  }
  return all;
}

void feed(std::string_view input) {
  tolerate([&] { return to_json(control::parse_status(input)); });

  transfer::Frame frame(input.size() / sizeof(std::uint64_t));
  if (frame.empty()) return;
  std::memcpy(frame.data(), input.data(), std::span(frame).size_bytes());
  tolerate([&] { transfer::check_hello({}, frame); });
  tolerate([&] { return transfer::encode(transfer::decode(frame)); });

  std::optional<control::Envelope> envelope;
  tolerate([&] { envelope = control::decode(frame); });
  if (!envelope) return;
  const transfer::Frame again = control::encode(envelope->message);
  SLUICE_CHECK(control::encode(control::decode(again).message) == again);
}

}  // namespace sluice::fuzz
