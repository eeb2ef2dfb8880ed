#include "transfer/net/frame.h"
#include "transfer/rpc/codec.h"
#include "transfer/rpc/control.capnp.h"
#include "transfer/rpc/limits.h"

namespace sluice::control {
namespace {

using In = schema::Envelope;

std::string read(capnp::Text::Reader text) { return {text.begin(), text.size()}; }

std::string read(capnp::Data::Reader data) { return {data.asChars().begin(), data.size()}; }

template <typename T>
std::optional<T> read_optional(std::int64_t number) {
  return number == -1 ? std::nullopt : std::optional{static_cast<T>(number)};
}

Endpoint read(schema::Address::Reader in) { return {read(in.getHost()), in.getPort()}; }

ObjectRef read(schema::Ref::Reader in) { return {read(in.getKey()), in.getVersion()}; }

ObjectStore::Totals read(schema::Totals::Reader in) { return {in.getBytes(), in.getObjects()}; }

Sample read(schema::Sample::Reader in) {
  return {in.getBytes(), in.getObjects(), Duration{in.getElapsed()}};
}

template <typename Reader>
ObjectInfo read_info(Reader in) {
  return {read(in.getKey()), in.getVersion(), in.getSize(),
          read_optional<Duration>(in.getRecompute()), in.getCopies()};
}

ObjectInfo read(schema::Info::Reader in) { return read_info(in); }

FallbackPeer read(schema::FallbackPeer::Reader in) {
  return {read(in.getAddress()), in.getBytes(), in.getParking(), read(in.getMachine()),
          in.getIsBucket()};
}

BucketAddress read(schema::BucketAddress::Reader in) {
  return {read(in.getUrl()), read(in.getEndpoint()), read(in.getRegion())};
}

ParkedObject read(schema::Parked::Reader in) {
  return {read(in.getObject()), read(in.getSegment()), in.getOffset(), in.getChecksum()};
}

template <typename Reader>
Notice read_notice(Reader in) {
  return {read(in.getSource()), read_optional<Duration>(in.getTimeLeft()), in.getWholeMachine(),
          in.getFirm()};
}

Notice read(schema::Standing::Reader in) { return read_notice(in); }

BeginPutMany::Item read(schema::PutItem::Reader in) { return {read(in.getKey()), in.getSize()}; }

Locations::Item read(schema::Located::Reader in) {
  return {static_cast<ObjectLocation::State>(in.getState()), in.getVersion(), in.getSize(),
          in.getHolder()};
}

ListedObject read(schema::Listed::Reader in);

template <typename List>
auto read_each(List list) {
  std::vector<decltype(read(list[0]))> items;
  items.reserve(list.size());
  for (const auto item : list) items.push_back(read(item));
  return items;
}

ListedObject read(schema::Listed::Reader in) { return {read_info(in), read_each(in.getWorkers())}; }

Site read_site(auto in) {
  return {read(in.getZone()), read_optional<Duration>(in.getShortestNotice())};
}

MachineIdentified read(In::MachineIdentified::Reader in) {
  return {read(in.getMachine()), read_site(in)};
}

Join read(In::Join::Reader in) {
  return {in.getWorker(),
          read(in.getName()),
          read(in.getMachine()),
          in.getMemory(),
          read(in.getAddress()),
          in.getParking(),
          in.getProcess(),
          in.getLastEpoch(),
          read_optional<Duration>(in.getGrace()),
          in.getDiskRate(),
          read_each(in.getLearnt()),
          read(in.getRecord()),
          read_site(in),
          in.getKnowsBuckets(),
          in.hasBucket() ? std::optional(read(in.getBucket())) : std::nullopt,
          in.getHighestVersion(),
          in.getHasOwnStore(),
          in.getTakesValues()};
}

Stored read(In::Stored::Reader in) {
  using Kind = transfer::Origin::Kind;
  return {{in.getByDrain() ? Kind::drain : Kind::write, in.getId()}, read_each(in.getObjects())};
}

Probed read(In::Probed::Reader in) {
  if (!in.hasResult()) return {in.getId()};
  const auto result = in.getResult();
  return {in.getId(), ProbeResult{Duration{result.getRoundTrip()}, read(result.getBulk()),
                                  read(result.getSmall())}};
}

Drains read(In::Drains::Reader in) {
  Drains drains;
  for (const DrainId id : in.getIds()) drains.ids.push_back(id);
  return drains;
}

Failure read(In::Failure::Reader in) {
  return {static_cast<Errc>(in.getCode()), read(in.getText()), in.getIsLost()};
}

Load read(In::Load::Reader in) {
  return {in.getTasks(), in.getTaskOutputBytes(), in.getReaders(), in.getCheckpointBytes()};
}

Admission read(In::Admission::Reader in) {
  return {in.getOpen(), read_optional<Duration>(in.getWithin()),
          read_optional<std::uint64_t>(in.getOutputBytes())};
}

Probe read(In::Probe::Reader in) {
  return {in.getId(), read(in.getPeer()), Duration{in.getDuration()}, in.getMostBytes(),
          in.getToBucket()};
}

Send read(In::Send::Reader in) {
  return {in.getId(), read(in.getPeer()), read_each(in.getObjects()), in.getToBucket(),
          in.getReceiver()};
}

Download read(In::Download::Reader in) {
  return {in.getSend(), in.getReceiver(), read_each(in.getObjects())};
}

Find read(In::Find::Reader in) {
  return {read_each(in.getKeys()),
          in.hasPrefix() ? std::optional(read(in.getPrefix())) : std::nullopt, in.getForRemoval()};
}

StoreChanged read(In::StoreChanged::Reader in) {
  return {read_each(in.getWritten()), read_each(in.getErased()), read(in.getUnreported()),
          read(in.getInvalid())};
}

BeginPut read(In::BeginPut::Reader in) {
  return {read(in.getKey()),
          in.getSize(),
          read_optional<Duration>(in.getRecompute()),
          read(in.getWorker()),
          in.getCopies(),
          in.hasValue() ? std::optional(read(in.getValue())) : std::nullopt};
}

BeginPutMany read(In::BeginPutMany::Reader in) {
  return {read_each(in.getItems()), read_optional<Duration>(in.getRecompute()),
          read(in.getWorker()), in.getCopies()};
}

Outcomes read_outcomes(capnp::List<bool>::Reader in) {
  Outcomes outcomes;
  for (const bool item : in) outcomes.items.push_back(item);
  return outcomes;
}

ObjectLocation read(In::ObjectLocation::Reader in) {
  ListedObject listed = read(in.getObject());
  return {static_cast<ObjectLocation::State>(in.getState()), std::move(listed.object),
          std::move(listed.workers)};
}

List read(In::List::Reader in) {
  return {read(in.getAfter()), read(in.getPrefix()), in.getLimit(), in.getIsFirst()};
}

Placement read(In::Placement::Reader in) {
  return {in.getVersion(), read(in.getAddress()),
          in.hasSecond() ? std::optional(read(in.getSecond())) : std::nullopt};
}

Drain read(In::Drain::Reader in) {
  return {read_each(in.getWorkers()), read_optional<Duration>(in.getWithin()), in.getFirm()};
}

Inspection read(In::Inspection::Reader in) {
  const double ceiling = in.getMaxBandwidth();
  return {read_each(in.getAddresses()), read_optional<Duration>(in.getMargin()),
          in.getSafetyFactor(), ceiling == 0 ? std::nullopt : std::optional(ceiling),
          in.hasBucket() ? std::optional(read(in.getBucket())) : std::nullopt};
}

Message read(In::Reader in) {
  switch (in.which()) {
    case In::UNKNOWN:
      break;
    case In::DONE:
      return Done{};
    case In::FAILURE:
      return read(in.getFailure());
    case In::JOIN:
      return read(in.getJoin());
    case In::HELD:
      return Held{read_each(in.getHeld().getObjects())};
    case In::DAMAGED:
      return Damaged{read(in.getDamaged().getObject())};
    case In::ALIVE:
      return Alive{in.getAlive().getEpoch()};
    case In::PEERS:
      return Peers{read_each(in.getPeers().getPeers())};
    case In::FALLBACK:
      return Fallback{read_each(in.getFallback().getNotices()),
                      read_each(in.getFallback().getShares())};
    case In::REMEMBER:
      return Remember{read(in.getRemember().getRecord())};
    case In::WATCH:
      return Watch{in.getWatch().getAll()};
    case In::FIND:
      return read(in.getFind());
    case In::STORE_CHANGED:
      return read(in.getStoreChanged());
    case In::UNREADABLE:
      return Unreadable{read(in.getUnreadable().getObject()), read(in.getUnreadable().getWhy())};
    case In::LOAD:
      return read(in.getLoad());
    case In::STORED:
      return read(in.getStored());
    case In::NOTICE:
      return read_notice(in.getNotice());
    case In::WITHDRAW:
      return Withdraw{read(in.getWithdraw().getSource())};
    case In::SEND_FAILED:
      return SendFailed{in.getSendFailed().getSend(), read(in.getSendFailed().getCause())};
    case In::PROBED:
      return read(in.getProbed());
    case In::SYNCED:
      return Synced{read(in.getNotDurableBecause())};
    case In::SYNC:
      return Sync{};
    case In::SET_STATE:
      return SetState{static_cast<WorkerState>(in.getSetState().getState())};
    case In::ADMISSION:
      return read(in.getAdmission());
    case In::RESERVE:
      return Reserve{in.getReserve().getBytes()};
    case In::PROBE:
      return read(in.getProbe());
    case In::SEND:
      return read(in.getSend());
    case In::ABORT:
      return Abort{in.getAbort().getSend()};
    case In::ERASE:
      return Erase{read_each(in.getErase().getObjects())};
    case In::RELEASE:
      return Release{};
    case In::BEGIN_PUT:
      return read(in.getBeginPut());
    case In::PLACEMENT:
      return read(in.getPlacement());
    case In::END_PUT:
      return EndPut{in.getEndPut().getVersion(), in.getEndPut().getSent()};
    case In::LOCATE:
      return Locate{read(in.getLocate().getKey())};
    case In::LOCATION:
      return Location{in.getLocation().getVersion(), read_each(in.getLocation().getHolders())};
    case In::REMOVE:
      return Remove{read(in.getRemove().getKey())};
    case In::LIST:
      return read(in.getList());
    case In::STORE:
      return Store{read(in.getStore().getObject()), read(in.getStore().getValue())};
    case In::BEGIN_PUT_MANY:
      return read(in.getBeginPutMany());
    case In::OUTCOMES:
      return read_outcomes(in.getOutcomes());
    case In::LOCATE_MANY:
      return LocateMany{read_each(in.getLocateMany())};
    case In::LOCATIONS:
      return Locations{read_each(in.getLocations().getItems()),
                       read_each(in.getLocations().getHolders())};
    case In::DESCRIBE:
      return Describe{read(in.getDescribe())};
    case In::OBJECT_LOCATION:
      return read(in.getObjectLocation());
    case In::REMOVE_MANY:
      return RemoveMany{read_each(in.getRemoveMany())};
    case In::LISTING:
      return Listing{read_each(in.getListing().getObjects())};
    case In::DRAIN:
      return read(in.getDrain());
    case In::DRAINS:
      return read(in.getDrains());
    case In::CANCEL:
      return Cancel{read(in.getCancel().getWorker())};
    case In::EXPECT:
      return Expect{in.getExpect().getCount(), Duration{in.getExpect().getIn()}};
    case In::RISK_HINT:
      return RiskHint{in.getRiskHint().getAtRisk()};
    case In::MACHINE_IDENTIFIED:
      return read(in.getMachineIdentified());
    case In::BLIND:
      return SourceHealth{read(in.getBlind().getWhy())};
    case In::INSPECT:
      return Inspect{read_each(in.getInspect().getWorkers())};
    case In::INSPECTION:
      return read(in.getInspection());
    case In::SCALE:
      return Scale{in.getScale().getMachines()};
    case In::DEMAND:
      return Demand{in.getDemand().getTasks(), in.getDemand().getTasksPerMachine()};
    case In::WHY:
      return Why{read(in.getWhy().getName())};
    case In::READ_STATUS:
      return ReadStatus{};
    case In::READ_REPORT:
      return ReadReport{in.getReadReport().getDrain()};
    case In::READ_LOSSES:
      return ReadLosses{};
    case In::FORGET_LOSSES:
      return ForgetLosses{};
    case In::READ_MORE:
      return ReadMore{};
    case In::SEND_BUSY:
      return SendBusy{in.getSendBusy().getSend()};
    case In::USE_BUCKET:
      return UseBucket{read(in.getUseBucket())};
    case In::BUCKET_HEALTH:
      return BucketHealth{read(in.getBucketHealth().getWhy())};
    case In::UPLOADED:
      return Uploaded{in.getUploaded().getSend(), read(in.getUploaded().getSegment())};
    case In::DOWNLOAD:
      return read(in.getDownload());
    case In::VERIFY:
      return Verify{read_each(in.getVerify().getObjects())};
    case In::TOMBSTONE:
      return Tombstone{read(in.getTombstone().getKey()), in.getTombstone().getFloor()};
    case In::DOCUMENT:
      return Document{read(in.getDocument().getPart()), in.getDocument().getMore()};
  }
  return Unknown{};
}

}  // namespace

Envelope decode(std::span<const std::uint64_t> frame) {
  Envelope envelope = transfer::read_frame<In>(
      frame, [](In::Reader root) { return Envelope{root.getRequest(), read(root)}; });
  validate(envelope.message);
  return envelope;
}

}  // namespace sluice::control
