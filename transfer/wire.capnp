@0xd6a3f1c48b27e905;
# The handshake of every connection, and the headers of data streams. Fields are only ever added.
#
# Each side of a connection first sends "SLUICE\r\n" and a Hello. With a secret, TLS 1.3 follows.
# Its pre-shared key is HMAC-SHA256 of both hellos under the secret, so a changed hello fails the
# handshake. A frame is its length in 8-byte words and the low half of its XXH3, both as 32 bits in
# little-endian order, and then one message.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("sluice::transfer::schema");

struct Hello {
  oldestVersion @0 :UInt16;
  newestVersion @1 :UInt16;
  service @2 :Service;
  hasSecret @3 :Bool;

  enum Service {
    control @0;
    data @1;
  }
}

struct Message {
  union {
    ping @0 :Void;  # Keeps a quiet connection open.

    # Sending. The first connection to a peer carries offers, and the others carry chunks.
    offer @1 :Offer;
    offerReply @2 :OfferReply;
    chunk @3 :Chunk;
    ack @4 :Ack;
    close @5 :UInt64;  # The batch is finished or given up: its unfilled room is free again.

    # Fetching, one object at a time on a connection.
    fetch @6 :Object;  # Only the key and the version count.
    found @7 :Object;  # Its chunks follow, in order.
    notFound @8 :Void;
    fetched @9 :Void;  # The reader has it all. From version 2, not sent for a small object.

    # Takes over a batch whose offering connection has broken. The answer is an Ack: `stored` if the
    # batch is still open, with every chunk that had arrived.
    resume @10 :UInt64;

    # From version 2: fetching as many objects as fit in one chunk.
    fetchMany @13 :List(Object);  # Only the keys and the versions count.
    foundMany @14 :List(Int64);   # Each one's size, or -1 if it is left out. The chunk follows.
  }

  # With notFound: the reader is to ask again, or else why the object cannot be served.
  isComing @11 :Bool;
  whyNot @12 :Text;
}

struct Object {
  key @0 :Data;
  version @1 :UInt64;
  size @2 :UInt64;
  recomputeNanos @3 :Int64 = -1;  # Negative if it is irreplaceable.
  keepsTwo @4 :Bool;  # Its writer wants it on two machines.
}

struct Offer {
  # Asks for room. The batch ends with the connection that offered it, unless it is resumed.
  batch @0 :UInt64;
  chunkBytes @1 :UInt32;
  objects @2 :List(Object);
  union {
    probe @3 :Void;  # The payload is checked and dropped.
    write @4 :UInt64;
    drain @5 :UInt64;
  }
  # From version 2: the chunks of all the objects follow at once. So if the receiver declines the
  # bytes of any, the batch is not opened.
  isEager @6 :Bool;
}

struct OfferReply {
  batch @0 :UInt64;
  answers @1 :List(Answer);  # One for each object offered.

  enum Answer {
    send @0;
    noRoom @1;
    have @2;
  }
}

struct Chunk {
  # The objects to send are laid end to end, and cut every `chunkBytes`. The payload follows.
  batch @0 :UInt64;
  index @1 :UInt64;
  bytes @2 :UInt32;     # On the wire.
  checksum @3 :UInt64;  # XXH3 of the objects' own bytes. From version 3, not set if raw under TLS.
  codec @4 :Codec;

  enum Codec {
    raw @0;
    lz4 @1;  # One block, smaller than the chunk.
  }
}

struct Ack {
  # Comes after the commit of every object that the chunk completed.
  batch @0 :UInt64;
  index @1 :UInt64;
  status @2 :Status;

  enum Status {
    stored @0;
    corrupt @1;   # Or another copy of it is still arriving. Send it again.
    unwanted @2;  # The batch is not open.
  }
}
