#include <algorithm>

#include "transfer/net/frame.h"
#include "transfer/rpc/codec.h"
#include "transfer/rpc/control.capnp.h"

namespace sluice::control {
namespace {

using Out = schema::Envelope::Builder;

capnp::Text::Reader text(const std::string& value) { return {value.c_str(), value.size()}; }

capnp::Data::Reader data(const std::string& value) {
  return {reinterpret_cast<const kj::byte*>(value.data()), value.size()};
}

// A time that has run out must not be taken for "none".
std::int64_t nanoseconds(std::optional<Duration> duration) {
  return duration ? std::max<std::int64_t>(duration->count(), 0) : -1;
}

template <typename T>
unsigned count(const std::vector<T>& items) {
  return static_cast<unsigned>(items.size());
}

void write(schema::Address::Builder out, const Endpoint& address) {
  out.setHost(text(address.host));
  out.setPort(address.port);
}

void write(schema::Ref::Builder out, const ObjectRef& object) {
  out.setKey(data(object.key));
  out.setVersion(object.version);
}

void write(schema::Totals::Builder out, const ObjectStore::Totals& totals) {
  out.setBytes(totals.bytes);
  out.setObjects(totals.objects);
}

void write(schema::Sample::Builder out, const Sample& sample) {
  out.setBytes(sample.bytes);
  out.setObjects(sample.objects);
  out.setElapsed(nanoseconds(sample.elapsed));
}

void write(capnp::List<capnp::Text>::Builder out, const std::vector<std::string>& names) {
  for (unsigned i = 0; i < out.size(); ++i) out.set(i, text(names[i]));
}

void write(capnp::List<capnp::Data>::Builder out, const std::vector<std::string>& keys) {
  for (unsigned i = 0; i < out.size(); ++i) out.set(i, data(keys[i]));
}

void write(schema::PutItem::Builder out, const BeginPutMany::Item& item) {
  out.setKey(data(item.key));
  out.setSize(item.size);
}

void write(schema::Located::Builder out, const Locations::Item& item) {
  out.setState(static_cast<std::uint16_t>(item.state));
  out.setVersion(item.version);
  out.setSize(item.size);
  out.setHolder(item.holder);
}

template <typename Builder>
void write(Builder out, const ObjectInfo& object) {
  out.setKey(data(object.key));
  out.setVersion(object.version);
  out.setSize(object.size);
  out.setRecompute(nanoseconds(object.recompute));
  out.setCopies(object.copies);
}

void write(schema::Listed::Builder out, const ListedObject& listed) {
  write(out, listed.object);
  write(out.initWorkers(count(listed.workers)), listed.workers);
}

void write(schema::FallbackPeer::Builder out, const FallbackPeer& fallback_peer) {
  write(out.initAddress(), fallback_peer.address);
  out.setBytes(fallback_peer.bytes);
  out.setParking(fallback_peer.parking);
  out.setMachine(fallback_peer.machine);
  out.setIsBucket(fallback_peer.is_bucket);
}

void write(schema::BucketAddress::Builder out, const BucketAddress& address) {
  out.setUrl(text(address.url));
  out.setEndpoint(text(address.endpoint));
  out.setRegion(text(address.region));
}

void write(schema::Parked::Builder out, const ParkedObject& parked) {
  write(out.initObject(), parked.object);
  out.setSegment(text(parked.segment));
  out.setOffset(parked.offset);
  out.setChecksum(parked.checksum);
}

template <typename Builder>
void write_notice(Builder out, const Notice& notice) {
  out.setSource(text(notice.source));
  out.setTimeLeft(nanoseconds(notice.time_left));
  out.setWholeMachine(notice.whole_machine);
  out.setFirm(notice.firm);
}

void write(schema::Standing::Builder out, const Notice& notice) { write_notice(out, notice); }

template <typename List, typename T>
void write_each(List out, const std::vector<T>& items) {
  for (unsigned i = 0; i < out.size(); ++i) write(out[i], items[i]);
}

void write(Out out, const Unknown&) { out.setUnknown(); }
void write(Out out, const Done&) { out.setDone(); }
void write(Out out, const Sync&) { out.setSync(); }
void write(Out out, const Release&) { out.setRelease(); }
void write(Out out, const ReadStatus&) { out.setReadStatus(); }
void write(Out out, const ReadLosses&) { out.setReadLosses(); }
void write(Out out, const ForgetLosses&) { out.setForgetLosses(); }
void write(Out out, const ReadMore&) { out.setReadMore(); }
void write(Out out, const Withdraw& in) { out.initWithdraw().setSource(text(in.source)); }
void write(Out out, const RiskHint& in) { out.initRiskHint().setAtRisk(in.at_risk); }
void write(Out out, const SourceHealth& in) { out.initBlind().setWhy(text(in.why)); }
void write(Out out, const Reserve& in) { out.initReserve().setBytes(in.bytes); }
void write(Out out, const Abort& in) { out.initAbort().setSend(in.send); }
void write(Out out, const Locate& in) { out.initLocate().setKey(data(in.key)); }
void write(Out out, const Remove& in) { out.initRemove().setKey(data(in.key)); }
void write(Out out, const Describe& in) { out.setDescribe(data(in.key)); }
void write(Out out, const LocateMany& in) { write(out.initLocateMany(count(in.keys)), in.keys); }
void write(Out out, const RemoveMany& in) { write(out.initRemoveMany(count(in.keys)), in.keys); }
void write(Out out, const Cancel& in) { out.initCancel().setWorker(text(in.worker)); }
void write(Out out, const ReadReport& in) { out.initReadReport().setDrain(in.drain); }

void write(Out out, const Synced& in) {
  out.setSynced();
  if (!in.not_durable_because.empty()) out.setNotDurableBecause(text(in.not_durable_because));
}

void write(Out out, const SendBusy& in) { out.initSendBusy().setSend(in.send); }
void write(Out out, const UseBucket& in) { write(out.initUseBucket(), in.address); }
void write(Out out, const BucketHealth& in) { out.initBucketHealth().setWhy(text(in.why)); }

void write(Out out, const Uploaded& in) {
  auto uploaded = out.initUploaded();
  uploaded.setSend(in.send);
  uploaded.setSegment(text(in.segment));
}

void write(Out out, const Download& in) {
  auto download = out.initDownload();
  download.setSend(in.send);
  download.setReceiver(in.receiver);
  write_each(download.initObjects(count(in.objects)), in.objects);
}

void write(Out out, const Verify& in) {
  write_each(out.initVerify().initObjects(count(in.objects)), in.objects);
}

void write(Out out, const Tombstone& in) {
  auto tombstone = out.initTombstone();
  tombstone.setKey(data(in.key));
  tombstone.setFloor(in.floor);
}

void write(Out out, const Watch& in) { out.initWatch().setAll(in.all); }

void write(Out out, const Find& in) {
  auto find = out.initFind();
  write(find.initKeys(count(in.keys)), in.keys);
  if (in.prefix) find.setPrefix(data(*in.prefix));
  find.setForRemoval(in.for_removal);
}

void write(Out out, const StoreChanged& in) {
  auto changed = out.initStoreChanged();
  write_each(changed.initWritten(count(in.written)), in.written);
  write_each(changed.initErased(count(in.erased)), in.erased);
  write(changed.initUnreported(), in.unreported);
  write(changed.initInvalid(), in.invalid);
}

void write(Out out, const Unreadable& in) {
  auto unreadable = out.initUnreadable();
  write(unreadable.initObject(), in.object);
  unreadable.setWhy(data(in.why));
}

void write(Out out, const Failure& in) {
  auto failure = out.initFailure();
  failure.setCode(static_cast<std::uint16_t>(in.code));
  failure.setText(text(in.text));
  failure.setIsLost(in.is_lost);
}

void write_site(auto out, const Site& site) {
  out.setZone(text(site.zone));
  out.setShortestNotice(nanoseconds(site.shortest_notice));
}

void write(Out out, const MachineIdentified& in) {
  auto identified = out.initMachineIdentified();
  identified.setMachine(text(in.machine));
  write_site(identified, in.site);
}

void write(Out out, const Join& in) {
  auto join = out.initJoin();
  join.setWorker(in.worker);
  join.setName(text(in.name));
  join.setMachine(text(in.machine));
  join.setMemory(in.memory);
  write(join.initAddress(), in.address);
  join.setParking(in.parking);
  join.setProcess(in.process);
  join.setLastEpoch(in.last_epoch);
  join.setGrace(nanoseconds(in.grace));
  join.setDiskRate(in.disk_rate);
  write_each(join.initLearnt(count(in.learnt)), in.learnt);
  join.setRecord(data(in.record));
  write_site(join, in.site);
  join.setKnowsBuckets(in.knows_buckets);
  if (in.bucket) write(join.initBucket(), *in.bucket);
  join.setHighestVersion(in.highest_version);
  join.setHasOwnStore(in.has_own_store);
  join.setTakesValues(in.takes_values);
}

void write(Out out, const Remember& in) { out.initRemember().setRecord(data(in.record)); }

void write(Out out, const Held& in) {
  write_each(out.initHeld().initObjects(count(in.objects)), in.objects);
}

void write(Out out, const Damaged& in) { write(out.initDamaged().initObject(), in.object); }

void write(Out out, const Load& in) {
  auto load = out.initLoad();
  load.setTasks(in.tasks);
  load.setTaskOutputBytes(in.task_output_bytes);
  load.setReaders(in.readers);
  load.setCheckpointBytes(in.checkpoint_bytes);
}

void write(Out out, const Stored& in) {
  auto stored = out.initStored();
  stored.setByDrain(in.origin.kind == transfer::Origin::Kind::drain);
  stored.setId(in.origin.id);
  write_each(stored.initObjects(count(in.objects)), in.objects);
}

void write(Out out, const Notice& in) { write_notice(out.initNotice(), in); }
void write(Out out, const Alive& in) { out.initAlive().setEpoch(in.epoch); }

void write(Out out, const Peers& in) {
  write_each(out.initPeers().initPeers(count(in.peers)), in.peers);
}

void write(Out out, const Fallback& in) {
  auto fallback = out.initFallback();
  write_each(fallback.initNotices(count(in.notices)), in.notices);
  write_each(fallback.initShares(count(in.shares)), in.shares);
}

void write(Out out, const SendFailed& in) {
  auto failed = out.initSendFailed();
  failed.setSend(in.send);
  failed.setCause(text(in.cause));
}

void write(Out out, const Probed& in) {
  auto probed = out.initProbed();
  probed.setId(in.id);
  if (!in.result) return;
  auto result = probed.initResult();
  result.setRoundTrip(nanoseconds(in.result->round_trip));
  write(result.initBulk(), in.result->bulk);
  write(result.initSmall(), in.result->small);
}

void write(Out out, const SetState& in) {
  out.initSetState().setState(static_cast<std::uint16_t>(in.state));
}

void write(Out out, const Admission& in) {
  auto admission = out.initAdmission();
  admission.setOpen(in.open);
  admission.setWithin(nanoseconds(in.within));
  admission.setOutputBytes(in.output_bytes ? static_cast<std::int64_t>(*in.output_bytes) : -1);
}

void write(Out out, const Probe& in) {
  auto probe = out.initProbe();
  probe.setId(in.id);
  write(probe.initPeer(), in.peer);
  probe.setDuration(nanoseconds(in.duration));
  probe.setMostBytes(in.most_bytes);
  probe.setToBucket(in.to_bucket);
}

void write(Out out, const Send& in) {
  auto send = out.initSend();
  send.setId(in.id);
  write(send.initPeer(), in.peer);
  send.setToBucket(in.to_bucket);
  send.setReceiver(in.receiver);
  write_each(send.initObjects(count(in.objects)), in.objects);
}

void write(Out out, const Erase& in) {
  write_each(out.initErase().initObjects(count(in.objects)), in.objects);
}

void write(Out out, const Store& in) {
  auto store = out.initStore();
  write(store.initObject(), in.object);
  store.setValue(data(in.value));
}

void write_put_options(auto out, const auto& in) {
  out.setRecompute(nanoseconds(in.recompute));
  out.setWorker(text(in.worker));
  out.setCopies(in.copies);
}

void write(Out out, const BeginPut& in) {
  auto put = out.initBeginPut();
  put.setKey(data(in.key));
  put.setSize(in.size);
  write_put_options(put, in);
  if (in.value) put.setValue(data(*in.value));
}

void write(Out out, const BeginPutMany& in) {
  auto put = out.initBeginPutMany();
  write_each(put.initItems(count(in.items)), in.items);
  write_put_options(put, in);
}

void write(Out out, const Outcomes& in) {
  auto items = out.initOutcomes(count(in.items));
  for (unsigned i = 0; i < items.size(); ++i) items.set(i, in.items[i]);
}

void write(Out out, const Locations& in) {
  auto locations = out.initLocations();
  write_each(locations.initItems(count(in.items)), in.items);
  write_each(locations.initHolders(count(in.holders)), in.holders);
}

void write(Out out, const ObjectLocation& in) {
  auto location = out.initObjectLocation();
  location.setState(static_cast<std::uint16_t>(in.state));
  write(location.initObject(), ListedObject{in.object, in.workers});
}

void write(Out out, const List& in) {
  auto list = out.initList();
  list.setAfter(data(in.after));
  list.setPrefix(data(in.prefix));
  list.setLimit(in.limit);
  list.setIsFirst(in.is_first);
}

void write(Out out, const Placement& in) {
  auto placement = out.initPlacement();
  placement.setVersion(in.version);
  write(placement.initAddress(), in.address);
  if (in.second) write(placement.initSecond(), *in.second);
}

void write(Out out, const EndPut& in) {
  auto end = out.initEndPut();
  end.setVersion(in.version);
  end.setSent(in.sent);
}

void write(Out out, const Location& in) {
  auto location = out.initLocation();
  location.setVersion(in.version);
  write_each(location.initHolders(count(in.holders)), in.holders);
}

void write(Out out, const Listing& in) {
  write_each(out.initListing().initObjects(count(in.objects)), in.objects);
}

void write(Out out, const Drain& in) {
  auto drain = out.initDrain();
  write(drain.initWorkers(count(in.workers)), in.workers);
  drain.setWithin(nanoseconds(in.within));
  drain.setFirm(in.firm);
}

void write(Out out, const Drains& in) {
  out.initDrains().setIds(kj::arrayPtr(in.ids.data(), in.ids.size()));
}

void write(Out out, const Expect& in) {
  auto expect = out.initExpect();
  expect.setCount(in.count);
  expect.setIn(nanoseconds(in.in));
}

void write(Out out, const Inspect& in) {
  write(out.initInspect().initWorkers(count(in.workers)), in.workers);
}

void write(Out out, const Inspection& in) {
  auto inspection = out.initInspection();
  write_each(inspection.initAddresses(count(in.addresses)), in.addresses);
  inspection.setMargin(nanoseconds(in.margin));
  inspection.setSafetyFactor(in.safety_factor);
  inspection.setMaxBandwidth(in.max_bandwidth.value_or(0));
  if (in.bucket) write(inspection.initBucket(), *in.bucket);
}

void write(Out out, const Scale& in) { out.initScale().setMachines(in.machines); }

void write(Out out, const Demand& in) {
  auto demand = out.initDemand();
  demand.setTasks(in.tasks);
  demand.setTasksPerMachine(in.tasks_per_machine);
}

void write(Out out, const Why& in) { out.initWhy().setName(data(in.name)); }

void write(Out out, const Document& in) {
  auto document = out.initDocument();
  document.setPart(data(in.part));
  document.setMore(in.more);
}

}  // namespace

transfer::Frame encode(const Message& message, RequestId request) {
  capnp::MallocMessageBuilder builder;
  auto envelope = builder.initRoot<schema::Envelope>();
  envelope.setRequest(request);
  std::visit([&](const auto& body) { write(envelope, body); }, message);
  return transfer::to_frame(builder);
}

}  // namespace sluice::control
