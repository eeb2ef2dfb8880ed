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

std::uint64_t number_at(const std::string& name, std::size_t position = 0) {
  return std::strtoull(name.c_str() + position, nullptr, 10);
}

core::Amount decode_amount(schema::Amount::Reader in) { return {in.getBytes(), in.getObjects()}; }

void encode_amount(schema::Amount::Builder out, const core::Amount& amount) {
  out.setBytes(amount.bytes);
  out.setObjects(amount.objects);
}

std::vector<ObjectInfo> decode_objects(const Value& value) {
  control::Message page = control::decode(value).message;
  auto* held = std::get_if<control::Held>(&page);
  return held == nullptr ? std::vector<ObjectInfo>{} : std::move(held->objects);
}

Record encode_objects(Kind kind, std::uint64_t owner, std::uint64_t page,
                      std::span<const ObjectInfo> objects) {
  return {
      {kind, fmt::format("{}/{}", owner, page)},
      objects.empty() ? Value{} : control::encode(control::Held{{objects.begin(), objects.end()}})};
}

core::LossRecord decode_loss(core::LossId id, const Value& value) {
  return transfer::read_frame<schema::Loss>(value, [&](schema::Loss::Reader in) {
    return core::LossRecord{id,
                            in.getWorker(),
                            in.getName().cStr(),
                            in.getAt(),
                            in.getCause().cStr(),
                            in.getDrain(),
                            in.getHadNoNotice(),
                            decode_amount(in.getUnnamed())};
  });
}

Holdings decode_holdings(const Value& value) {
  return transfer::read_frame<schema::Holdings>(value, [](schema::Holdings::Reader in) {
    return Holdings{in.getName().cStr(), decode_amount(in.getCounted()),
                    decode_amount(in.getUnreported()), in.getParks(), in.getIsLost()};
  });
}

void decode_page(const std::string& name, const Value& value, Decoded& decoded) {
  const DrainId id = number_at(name);
  ++decoded.pages_of_objects[id];
  const auto drain = decoded.drains.find(id);
  std::vector<ObjectInfo> page = decode_objects(value);
  if (drain == decoded.drains.end()) return;
  core::DrainRecord& record = drain->second.record;
  const DrainOutcome outcome = record.report.outcome;
  if (outcome != DrainOutcome::running && outcome != DrainOutcome::partial) return;
  auto& objects = outcome == DrainOutcome::running ? drain->second.objects : record.lost;
  std::ranges::move(page, std::back_inserter(objects));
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
      case Kind::loss:
        decoded.losses.losses.push_back(decode_loss(number_at(key.name), value));
        break;
      case Kind::loss_objects:
        decoded.losses.pages.push_back({number_at(key.name),
                                        number_at(key.name, key.name.find('/') + 1),
                                        decode_objects(value)});
        break;
      case Kind::holdings:
        decoded.roster.workers[number_at(key.name)] = decode_holdings(value);
        break;
      case Kind::fleet_holdings:
        decoded.roster.fleet = transfer::read_frame<schema::Amount>(value, decode_amount);
        break;
    }
  }
  return decoded;
}

core::LossesRestored losses_of_drains(const std::map<DrainId, StoredDrain>& drains,
                                      const server::Tombstones& tombstones) {
  core::LossesRestored restored;
  for (const auto& [id, stored] : drains) {
    const DrainReport& report = stored.record.report;
    std::size_t count = 0;
    for (const ObjectInfo& object : stored.record.lost) {
      if (tombstones.is_dead(object.key, object.version)) continue;
      if (count++ % core::LostPage::kMostObjects == 0)
        restored.pages.push_back({id, restored.pages.size()});
      restored.pages.back().objects.push_back(object);
    }
    if (count == 0) continue;
    restored.losses.push_back({id, stored.record.worker, report.worker,
                               report.finished_at.value_or(report.noticed_at), report.lost_because,
                               id});
  }
  return restored;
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

Record encode(const core::RememberLoss& change) {
  const core::LossRecord& loss = change.record;
  return {{Kind::loss, std::to_string(loss.id)}, build<schema::Loss>([&](auto out) {
            out.setWorker(loss.worker);
            out.setName(loss.name);
            out.setAt(loss.at);
            out.setCause(loss.cause);
            out.setDrain(loss.drain);
            out.setHadNoNotice(loss.had_no_notice);
            encode_amount(out.initUnnamed(), loss.unnamed);
          })};
}

Record encode(const core::ForgetLoss& change) {
  return {{Kind::loss, std::to_string(change.loss)}};
}

Record encode(const core::RememberLostPage& change) {
  return encode_objects(Kind::loss_objects, change.page.loss, change.page.number,
                        change.page.objects);
}

Record encode(WorkerId worker, const Holdings& holdings) {
  Key key{Kind::holdings, std::to_string(worker)};
  if (holdings.counted.objects + holdings.unreported.objects == 0) return {std::move(key)};
  return {std::move(key), build<schema::Holdings>([&](auto out) {
            out.setName(holdings.name);
            encode_amount(out.initCounted(), holdings.counted);
            encode_amount(out.initUnreported(), holdings.unreported);
            out.setParks(holdings.parks);
            out.setIsLost(holdings.is_lost);
          })};
}

Record encode_fleet_holdings(const core::Amount& fleet) {
  return {{Kind::fleet_holdings},
          build<schema::Amount>([&](auto out) { encode_amount(out, fleet); })};
}

Record encode_epoch(std::uint64_t epoch) { return {{Kind::epoch}, encode_number(epoch)}; }

Record encode_tombstone(const server::Tombstones::Digest& key, std::optional<std::uint64_t> floor) {
  return {{Kind::tombstone, {reinterpret_cast<const char*>(key.data()), sizeof key}},
          floor ? encode_number(*floor) : Value{}};
}

Record encode_page(DrainId drain, std::uint64_t page, std::span<const ObjectInfo> objects) {
  return encode_objects(Kind::drain_objects, drain, page, objects);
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
