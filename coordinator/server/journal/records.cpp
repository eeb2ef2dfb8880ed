#include "coordinator/server/journal/records.h"

#include <algorithm>
#include <cstring>

#include <fmt/core.h>

#include "coordinator/server/journal/ledger.capnp.h"
#include "coordinator/server/journal/state.capnp.h"
#include "transfer/net/frame.h"
#include "transfer/rpc/codec.h"
#include "transfer/rpc/status_json.h"

namespace sluice::journal {
namespace {

template <typename Root>
Value build(const auto& fill) {
  capnp::MallocMessageBuilder message(64);
  fill(message.initRoot<Root>());
  return transfer::to_frame(message);
}

Value encode_number(std::uint64_t number) {
  return build<schema::Number>([&](auto out) { out.setValue(number); });
}

std::uint64_t decode_number(const Value& value) {
  return transfer::read_frame<schema::Number>(value, [](auto in) { return in.getValue(); });
}

core::MachineRecord decode_machine(const std::string& token, const Value& value) {
  return transfer::read_frame<schema::Machine>(value, [&](schema::Machine::Reader in) {
    const auto state = static_cast<core::MachineState>(in.getState());
    if (state > core::MachineState::gone) {
      throw Error(Errc::protocol,
                  "the journal has a machine in a state that this release does not know");
    }
    return core::MachineRecord{token, in.getId().cStr(), in.getPool().cStr(), state,
                               in.getOrigin().cStr()};
  });
}

StoredDrain decode_drain(const Value& value) {
  return transfer::read_frame<schema::Drain>(value, [](schema::Drain::Reader in) {
    const DrainReport report = control::parse_report(in.getReport().cStr());
    const Duration length =
        in.getNoticeLength() >= 0
            ? Duration{in.getNoticeLength()}
            : from_seconds(report.deadline.value_or(report.noticed_at) - report.noticed_at);
    return StoredDrain{{.report = report,
                        .worker = in.getWorker(),
                        .machine = in.getMachine().cStr(),
                        .notice_length = std::min(length, kLongestDuration),
                        .hold_is_over = in.getHoldIsOver() || report.first_byte_at,
                        .objects_are_unknown = in.getObjectsAreUnknown()},
                       {in.getHost().cStr(), in.getPort()}};
  });
}

void decode_page(const std::string& name, const Value& value, Decoded& decoded) {
  const DrainId id = std::strtoull(name.c_str(), nullptr, 10);
  ++decoded.pages_of_objects[id];
  const auto drain = decoded.drains.find(id);
  const control::Message page = control::decode(value).message;
  const auto* held = std::get_if<control::Held>(&page);
  if (drain == decoded.drains.end() || held == nullptr) return;
  core::DrainRecord& record = drain->second.record;
  const DrainOutcome outcome = record.report.outcome;
  if (outcome != DrainOutcome::running && outcome != DrainOutcome::partial) return;
  auto& objects = outcome == DrainOutcome::running ? drain->second.objects : record.lost;
  objects.insert(objects.end(), held->objects.begin(), held->objects.end());
}

}  // namespace

// Records are in the order of their kinds, so a drain comes before its pages.
Decoded decode(const Records& records) {
  Decoded decoded;
  for (const auto& [key, value] : records) {
    switch (key.kind) {
      case Kind::machine:
        decoded.ledger.machines.push_back(decode_machine(key.name, value));
        break;
      case Kind::fleet_target:
        decoded.ledger.scale = transfer::read_frame<schema::FleetTarget>(
            value, [](auto in) { return in.getMachines(); });
        break;
      case Kind::epoch:
        decoded.epoch = decode_number(value);
        break;
      case Kind::tombstone: {
        server::Tombstones::Digest digest{};
        std::memcpy(digest.data(), key.name.data(), std::min(key.name.size(), sizeof digest));
        decoded.tombstones.emplace_back(digest, decode_number(value));
        break;
      }
      case Kind::drain: {
        StoredDrain drain = decode_drain(value);
        decoded.drains[drain.record.report.id] = std::move(drain);
        break;
      }
      case Kind::drain_objects:
        decode_page(key.name, value, decoded);
        break;
    }
  }
  return decoded;
}

Record encode(const core::RememberMachine& change) {
  if (!change.record) return {{Kind::machine, change.token}};
  return {{Kind::machine, change.token}, build<schema::Machine>([&](auto out) {
            out.setId(change.record->id);
            out.setPool(change.record->pool);
            out.setState(static_cast<std::uint16_t>(change.record->state));
            out.setOrigin(change.record->origin);
          })};
}

Record encode(const core::RememberScale& change) {
  return {{Kind::fleet_target},
          build<schema::FleetTarget>([&](auto out) { out.setMachines(change.machines); })};
}

Record encode(const core::DrainRecord& record, const Endpoint& address) {
  return {{Kind::drain, std::to_string(record.report.id)}, build<schema::Drain>([&](auto out) {
            out.setReport(control::report_to_json(record.report));
            out.setWorker(record.worker);
            out.setMachine(record.machine);
            out.setHost(address.host);
            out.setPort(address.port);
            out.setNoticeLength(record.notice_length.count());
            out.setHoldIsOver(record.hold_is_over);
            out.setObjectsAreUnknown(record.objects_are_unknown);
          })};
}

Record encode(const core::ForgetDrain& change) {
  return {{Kind::drain, std::to_string(change.drain)}};
}

Record encode_epoch(std::uint64_t epoch) { return {{Kind::epoch}, encode_number(epoch)}; }

Record encode_tombstone(const server::Tombstones::Digest& key, std::optional<std::uint64_t> floor) {
  return {{Kind::tombstone, {reinterpret_cast<const char*>(key.data()), sizeof key}},
          floor ? encode_number(*floor) : Value{}};
}

Record encode_page(DrainId drain, std::uint64_t page, std::span<const ObjectInfo> objects) {
  return {
      {Kind::drain_objects, fmt::format("{}/{}", drain, page)},
      objects.empty() ? Value{} : control::encode(control::Held{{objects.begin(), objects.end()}})};
}

std::string to_bytes(const Value& value) {
  return {reinterpret_cast<const char*>(value.data()), std::span(value).size_bytes()};
}

core::DrainRecord drain_from_bytes(const std::string& bytes) {
  Value value(bytes.size() / sizeof(Value::value_type));
  std::ranges::copy_n(bytes.data(), std::ssize(value) * std::ptrdiff_t{sizeof value.front()},
                      reinterpret_cast<char*>(value.data()));
  return decode_drain(value).record;
}

}  // namespace sluice::journal
