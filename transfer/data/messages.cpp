#include "transfer/data/messages.h"

#include <random>
#include <string>

#include "transfer/net/frame.h"
#include "transfer/wire.capnp.h"

namespace sluice::transfer {
namespace {

using Builder = schema::Message::Builder;

// This is more than any machine holds, and small enough that the sum over a batch cannot overflow.
constexpr std::uint64_t kMaxObjectBytes = std::uint64_t{1} << 48U;

void require(bool holds, const char* problem) {
  if (!holds) throw Error(Errc::protocol, std::string("bad data message: ") + problem);
}

capnp::Data::Reader as_data(const std::string& text) {
  return {reinterpret_cast<const capnp::byte*>(text.data()), text.size()};
}

std::string read_key(capnp::Data::Reader key) {
  require(key.size() > 0 && key.size() <= kMaxKeyBytes, "a key is empty or too long");
  return {key.asChars().begin(), key.size()};
}

// Our enumerations have the schema's values.
template <typename Ours, typename Theirs>
Ours read_enum(Theirs value, Ours last) {
  require(static_cast<Ours>(value) <= last, "an unknown answer");
  return static_cast<Ours>(value);
}

void write_ref(schema::Object::Builder out, const ObjectRef& object) {
  out.setKey(as_data(object.key));
  out.setVersion(object.version);
}

ObjectRef read_ref(schema::Object::Reader in) { return {read_key(in.getKey()), in.getVersion()}; }

void write_object(schema::Object::Builder out, const ObjectInfo& object) {
  out.setKey(as_data(object.key));
  out.setVersion(object.version);
  out.setSize(object.size);
  if (object.recompute) out.setRecomputeNanos(object.recompute->count());
  out.setKeepsTwo(object.copies > 1);
}

ObjectInfo read_object(schema::Object::Reader in) {
  require(in.getSize() <= kMaxObjectBytes, "an object is too large");
  ObjectInfo object{read_key(in.getKey()), in.getVersion(), in.getSize()};
  if (in.getRecomputeNanos() >= 0) {
    object.recompute = std::min(Duration(in.getRecomputeNanos()), kLongestDuration);
  }
  object.copies = in.getKeepsTwo() ? 2 : 1;
  return object;
}

void write(Builder root, const Ping& /*ping*/) { root.setPing(); }

void write(Builder root, const Offer& offer) {
  auto out = root.initOffer();
  out.setBatch(offer.batch);
  out.setChunkBytes(offer.chunk_bytes);
  out.setIsEager(offer.is_eager);
  if (!offer.origin) {
    out.setProbe();
  } else if (offer.origin->kind == Origin::Kind::drain) {
    out.setDrain(offer.origin->id);
  } else {
    out.setWrite(offer.origin->id);
  }
  auto objects = out.initObjects(static_cast<unsigned>(offer.objects.size()));
  for (unsigned i = 0; i < objects.size(); ++i) write_object(objects[i], offer.objects[i]);
}

void write(Builder root, const OfferReply& reply) {
  auto out = root.initOfferReply();
  out.setBatch(reply.batch);
  auto answers = out.initAnswers(static_cast<unsigned>(reply.answers.size()));
  for (unsigned i = 0; i < answers.size(); ++i) {
    answers.set(i, static_cast<schema::OfferReply::Answer>(reply.answers[i]));
  }
}

void write(Builder root, const Chunk& chunk) {
  auto out = root.initChunk();
  out.setBatch(chunk.batch);
  out.setIndex(chunk.index);
  out.setBytes(chunk.bytes);
  out.setChecksum(chunk.checksum);
  if (chunk.compressed) out.setCodec(schema::Chunk::Codec::LZ4);
}

void write(Builder root, const Ack& ack) {
  auto out = root.initAck();
  out.setBatch(ack.batch);
  out.setIndex(ack.index);
  out.setStatus(static_cast<schema::Ack::Status>(ack.status));
}

void write(Builder root, const Close& close) { root.setClose(close.batch); }

void write(Builder root, const Resume& resume) { root.setResume(resume.batch); }

void write(Builder root, const Fetch& fetch) { write_ref(root.initFetch(), fetch.object); }

void write(Builder root, const FetchMany& fetch) {
  auto out = root.initFetchMany(static_cast<unsigned>(fetch.objects.size()));
  for (unsigned i = 0; i < out.size(); ++i) write_ref(out[i], fetch.objects[i]);
}

void write(Builder root, const FoundMany& found) {
  auto out = root.initFoundMany(static_cast<unsigned>(found.sizes.size()));
  for (unsigned i = 0; i < out.size(); ++i) {
    out.set(i, found.sizes[i] ? std::int64_t{*found.sizes[i]} : -1);
  }
}

void write(Builder root, const Found& found) {
  if (found.object) {
    write_object(root.initFound(), *found.object);
  } else {
    root.setNotFound();
    root.setIsComing(found.absence.is_coming);
    if (!found.absence.why.empty()) root.setWhyNot(found.absence.why);
  }
}

void write(Builder root, const Fetched& /*fetched*/) { root.setFetched(); }

Offer read_offer(schema::Offer::Reader in) {
  Offer offer{
      .batch = in.getBatch(), .chunk_bytes = in.getChunkBytes(), .is_eager = in.getIsEager()};
  require(in.isProbe() || in.isDrain() || in.isWrite(), "an unknown kind of offer");
  if (in.isDrain()) offer.origin = Origin{Origin::Kind::drain, in.getDrain()};
  if (in.isWrite()) offer.origin = Origin{Origin::Kind::write, in.getWrite()};
  require(offer.chunk_bytes >= kMinChunkBytes && offer.chunk_bytes <= kMaxChunkBytes,
          "the chunk size is out of range");

  const auto objects = in.getObjects();
  require(objects.size() <= kMaxBatchObjects, "too many objects in one batch");
  offer.objects.reserve(objects.size());
  std::uint64_t bytes = 0;
  for (const auto object : objects) bytes += offer.objects.emplace_back(read_object(object)).size;
  require(offer.origin || bytes <= kMaxProbeBytes, "a probe is too large");
  return offer;
}

OfferReply read_offer_reply(schema::OfferReply::Reader in) {
  OfferReply reply{.batch = in.getBatch()};
  const auto answers = in.getAnswers();
  require(answers.size() <= kMaxBatchObjects, "too many answers in one reply");
  reply.answers.reserve(answers.size());
  for (const auto answer : answers) {
    reply.answers.push_back(read_enum(answer, OfferReply::Answer::have));
  }
  return reply;
}

Chunk read_chunk(schema::Chunk::Reader in) {
  const bool compressed = in.getCodec() == schema::Chunk::Codec::LZ4;
  require(compressed || in.getCodec() == schema::Chunk::Codec::RAW, "an unknown codec");
  require(in.getBytes() > 0 && in.getBytes() <= kMaxChunkBytes, "a chunk is empty or too large");
  return {in.getBatch(), in.getIndex(), in.getBytes(), in.getChecksum(), compressed};
}

Ack read_ack(schema::Ack::Reader in) {
  return {in.getBatch(), in.getIndex(), read_enum(in.getStatus(), Ack::Status::unwanted)};
}

FetchMany read_fetch_many(capnp::List<schema::Object>::Reader in) {
  require(in.size() <= kMaxBatchObjects, "too many objects in one fetch");
  FetchMany fetch;
  fetch.objects.reserve(in.size());
  for (const auto object : in) fetch.objects.push_back(read_ref(object));
  return fetch;
}

FoundMany read_found_many(capnp::List<std::int64_t>::Reader in) {
  require(in.size() <= kMaxBatchObjects, "too many answers in one reply");
  FoundMany found;
  found.sizes.reserve(in.size());
  std::int64_t room = kMaxChunkBytes;
  for (const std::int64_t size : in) {
    require(size <= room, "the objects do not fit in one chunk");
    room -= std::max<std::int64_t>(size, 0);
    found.sizes.push_back(size < 0 ? std::nullopt
                                   : std::optional(static_cast<std::uint32_t>(size)));
  }
  return found;
}

Message read_message(schema::Message::Reader in) {
  switch (in.which()) {
    case schema::Message::PING:
      return Ping{};
    case schema::Message::OFFER:
      return read_offer(in.getOffer());
    case schema::Message::OFFER_REPLY:
      return read_offer_reply(in.getOfferReply());
    case schema::Message::CHUNK:
      return read_chunk(in.getChunk());
    case schema::Message::ACK:
      return read_ack(in.getAck());
    case schema::Message::CLOSE:
      return Close{in.getClose()};
    case schema::Message::RESUME:
      return Resume{in.getResume()};
    case schema::Message::FETCH:
      return Fetch{read_ref(in.getFetch())};
    case schema::Message::FOUND:
      return Found{read_object(in.getFound())};
    case schema::Message::NOT_FOUND:
      return Found{.absence = {in.getIsComing(), in.getWhyNot()}};
    case schema::Message::FETCHED:
      return Fetched{};
    case schema::Message::FETCH_MANY:
      return read_fetch_many(in.getFetchMany());
    case schema::Message::FOUND_MANY:
      return read_found_many(in.getFoundMany());
  }
  throw_unexpected_message();
}

}  // namespace

BatchId random_batch_id() {
  std::random_device device;
  return std::uniform_int_distribution<BatchId>()(device);
}

Frame encode(const Message& message) {
  constexpr unsigned kFirstSegmentWords = 32;
  capnp::MallocMessageBuilder builder(kFirstSegmentWords);
  std::visit([&](const auto& kind) { write(builder.initRoot<schema::Message>(), kind); }, message);
  return to_frame(builder);
}

Message decode(std::span<const std::uint64_t> frame) {
  return read_frame<schema::Message>(frame, read_message);
}

void throw_unexpected_message() {
  throw Error(Errc::protocol, "bad data message: it is unknown, or out of place");
}

}  // namespace sluice::transfer
