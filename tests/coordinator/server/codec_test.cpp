#include "transfer/rpc/codec.h"

#include <cstring>
#include <random>

#include <capnp/message.h>
#include <capnp/serialize.h>
#include <gmock/gmock.h>

#include "transfer/rpc/control.capnp.h"

namespace sluice::control {
namespace {

using namespace std::chrono_literals;

// One of each kind, in the variant's order, with no field at its default.
std::vector<Message> every_message() {
  const Endpoint peer{"host", 9};
  const BucketAddress bucket{"s3://b/p", "http://host", "region"};
  const std::vector<ObjectRef> objects{{std::string("a\0\xff", 3), 1}, {"b", 2}};
  return {Unknown{},
          Done{},
          Failure{Errc::no_room, "full", true},
          Join{1,
               "größe",
               "m",
               2,
               peer,
               true,
               3,
               4,
               Duration{5},
               6,
               {{"operator", 1s}},
               "record",
               {"zone", 1s},
               true,
               bucket,
               7,
               true,
               true},
          Load{1, 2, 3, 4},
          Stored{{transfer::Origin::Kind::drain, 4}, {{"k", 1, 2, 3s}}},
          Notice{"aws", 0s, true, true},
          Withdraw{"aws"},
          SendFailed{1, "reset"},
          Probed{1, ProbeResult{1ms, {2, 3, 4ms}, {5, 6, 7ms}}},
          Synced{"down"},
          Sync{},
          SetState{WorkerState::draining},
          Admission{true, 1s, 0},
          Reserve{5},
          Probe{1, peer, 2ms, 3, true},
          Send{1, peer, objects, true, 2},
          Abort{1},
          Erase{objects},
          Release{},
          BeginPut{"k", 1, 2s, "w", 2, "v"},
          Placement{1, peer},
          EndPut{1, true},
          Locate{"k"},
          Location{1, {peer}},
          Remove{"k"},
          List{"k", "p", 1, true},
          Listing{{{{"k", 1, 2, 3s}, {"a", "b"}}}},
          Drain{{"a", "b"}, 1s, false},
          Drains{{1, 2}},
          Cancel{"a"},
          Expect{1, 2s},
          ReadStatus{},
          ReadReport{1},
          ReadMore{},
          Document{"{", true},
          Held{{{"k", 1, 2, 3s}}},
          Damaged{{"k", 1}},
          RiskHint{true},
          SourceHealth{"aws: down"},
          Inspect{{"a"}},
          Inspection{{peer}, 2s, 1.5, 1e8, bucket},
          Scale{1},
          Demand{1, 2},
          Why{"a"},
          Alive{1},
          Peers{{{peer, 1, true, "m", true}}},
          Fallback{{{"aws", 1s, true}}, {{peer, 1, true}}},
          Remember{"record"},
          SendBusy{1},
          UseBucket{bucket},
          BucketHealth{"down"},
          Uploaded{1, "segment"},
          Download{1, 2, {{{"k", 1, 2, 3s}, "segment", 3, 4}}},
          Verify{objects},
          Tombstone{"k", 1},
          MachineIdentified{"i-1", {"zone-a", 5s}},
          Watch{true},
          Find{{"k"}, "", true},
          StoreChanged{{{"k", 1, 2, 3s}}, objects, {1, 2}, {3, 4}},
          Unreadable{{"k", 1}, "busy"},
          Store{{"k", 1, 2, 3s}, "ab"},
          BeginPutMany{{{"a", 1}, {"b", 2}}, 1s, "w", 2},
          Outcomes{{true, false}},
          LocateMany{{"a", "b"}},
          Locations{{{ObjectLocation::State::stored, 1, 2, 1}}, {peer, peer}},
          Describe{"k"},
          ObjectLocation{ObjectLocation::State::stored, {"k", 1, 2, 3s}, {"a"}},
          RemoveMany{{"a", "b"}},
          ReadLosses{},
          ForgetLosses{}};
}

TEST(Codec, EveryMessageSurvivesTheWire) {
  const auto messages = every_message();
  ASSERT_EQ(messages.size(), std::variant_size_v<Message>);
  for (std::size_t kind = 0; kind < messages.size(); ++kind) {
    const auto frame = encode(messages[kind], 42);
    const Envelope decoded = decode(frame);
    EXPECT_EQ(decoded.message.index(), kind);
    EXPECT_EQ(encode(decoded.message, decoded.request), frame) << "kind " << kind;
  }
}

TEST(Codec, KeepsNoneApartFromZeroAndFromATimeThatHasPassed) {
  const auto time_left = [](std::optional<Duration> sent) {
    return std::get<Notice>(decode(encode(Notice{"aws", sent})).message).time_left;
  };
  EXPECT_EQ(time_left(std::nullopt), std::nullopt);
  EXPECT_EQ(time_left(0s), 0s);
  EXPECT_EQ(time_left(-1ns), 0s);
}

template <typename Kind>
Kind over_the_wire(const Kind& message) {
  return std::get<Kind>(decode(encode(message)).message);
}

TEST(Codec, KeepsAnEmptyValueApartFromNone) {
  EXPECT_EQ(over_the_wire(BeginPut{.key = "k", .value = ""}).value, "");
  EXPECT_EQ(over_the_wire(BeginPut{.key = "k"}).value, std::nullopt);
}

TEST(Codec, RefusesPagesAndValuesOutsideTheirLimits) {
  const std::string value(kMaxRelayedBytes + 1, 'v');
  EXPECT_THROW(over_the_wire(BeginPut{.key = "k", .size = value.size(), .value = value}), Error);
  EXPECT_THROW(over_the_wire(Store{{"k", 1, 1}, "longer"}), Error);
  EXPECT_THROW(over_the_wire(BeginPutMany{}), Error);
  EXPECT_THROW(over_the_wire(RemoveMany{}), Error);
  EXPECT_THROW(over_the_wire(LocateMany{std::vector<std::string>(kPageObjects + 1, "k")}), Error);
  EXPECT_THROW(over_the_wire(Locations{{{ObjectLocation::State::stored}}, {}}), Error);
}

TEST(Codec, KeepsAnEmptyPrefixApartFromNone) {
  EXPECT_EQ(over_the_wire(Find{.prefix = ""}).prefix, "");
  EXPECT_EQ(over_the_wire(Find{}).prefix, std::nullopt);
}

TEST(Codec, CarriesFirmnessAndTheByteLimitOfAProbe) {
  for (const bool firm : {false, true}) {
    const Notice notice{.source = "aws", .time_left = 1s, .firm = firm};
    EXPECT_EQ(over_the_wire(notice), notice);
    EXPECT_EQ(over_the_wire(Fallback{{notice}}).notices.at(0), notice);
    EXPECT_EQ(over_the_wire(Drain{{"a"}, 1s, firm}).firm, firm);
  }
  EXPECT_EQ(over_the_wire(Probe{1, {"host", 9}, 2ms, 3}).most_bytes, 3);
}

// Decodes a frame that has only the fields that `fill` sets, as an older release would send it.
template <typename Kind>
Kind from_older_release(void (*fill)(schema::Envelope::Builder)) {
  capnp::MallocMessageBuilder builder;
  fill(builder.initRoot<schema::Envelope>());
  const auto words = capnp::messageToFlatArray(builder);
  std::vector<std::uint64_t> frame(words.size());
  std::memcpy(frame.data(), words.begin(), words.asBytes().size());
  return std::get<Kind>(decode(frame).message);
}

TEST(Codec, AnOlderNoticeIsAssumedAnOlderDrainFirmAndAnOlderProbeUnlimited) {
  EXPECT_FALSE(
      from_older_release<Notice>([](auto out) { out.initNotice().setSource("aws"); }).firm);
  EXPECT_TRUE(
      from_older_release<Drain>([](auto out) { out.initDrain().initWorkers(1).set(0, "a"); }).firm);
  const auto probe = from_older_release<Probe>([](auto out) {
    auto peer = out.initProbe().initPeer();
    peer.setHost("host");
    peer.setPort(9);
  });
  EXPECT_EQ(probe.most_bytes, UINT64_MAX);
}

TEST(Codec, NamesTheValueThatIsOutsideItsLimits) {
  const std::vector<std::pair<Message, std::string>> cases{
      {Locate{""}, "a key must not be empty"},
      {Remove{std::string(4097, 'k')}, "4097 bytes long"},
      {BeginPut{"k", UINT64_MAX}, "an object's size"},
      {Join{1, "a\nb", "", 1}, "a\\x0ab"},
      {Join{1, "a\xff", "", 1}, "a\\xff"},
      {Join{0, "a", "", 1}, "incarnation"},
      {Drain{{"a"}, Duration::max()}, "ten years"},
  };
  for (const auto& [message, cause] : cases) {
    EXPECT_THAT([frame = encode(message)] { return decode(frame); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(cause)));
  }
}

TEST(Codec, ADamagedFrameThrowsNothingButError) {
  std::mt19937_64 random(1);
  int refused = 0;
  for (const Message& message : every_message()) {
    for (int round = 0; round < 100; ++round) {
      auto frame = encode(message);
      frame[random() % frame.size()] ^= std::uint64_t{1} << (random() % 64);
      try {
        std::ignore = decode(frame);
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace sluice::control
