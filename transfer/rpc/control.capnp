@0xc4b1f0a97d3e5682;
# What workers and clients say to the coordinator, and what it says back. messages.h explains each
# message. This schema only grows: a new field or message takes the next ordinal.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("sluice::control::schema");

# Durations are nanoseconds. In an optional number, -1 stands for none.

struct Address {
  host @0 :Text;
  port @1 :UInt16;
}

struct Ref {
  key @0 :Data;
  version @1 :UInt64;
}

struct Info {
  key @0 :Data;
  version @1 :UInt64;
  size @2 :UInt64;
  recompute @3 :Int64 = -1;
  copies @4 :UInt32 = 1;
}

struct FallbackPeer {
  address @0 :Address;
  bytes @1 :UInt64;
  parking @2 :Bool;
  machine @3 :Text;
  isBucket @4 :Bool;
}

struct BucketAddress {
  url @0 :Text;
  endpoint @1 :Text;
  region @2 :Text;
}

struct Parked {
  object @0 :Info;
  segment @1 :Text;
  offset @2 :UInt64;
  checksum @3 :UInt64;
}

struct Standing {
  source @0 :Text;
  timeLeft @1 :Int64 = -1;
  wholeMachine @2 :Bool;
  firm @3 :Bool;
}

struct Listed {
  key @0 :Data;
  version @1 :UInt64;
  size @2 :UInt64;
  recompute @3 :Int64 = -1;
  workers @4 :List(Text);
  copies @5 :UInt32 = 1;
}

struct Sample {
  bytes @0 :UInt64;
  objects @1 :UInt64;
  elapsed @2 :Int64;
}

struct ProbeResult {
  roundTrip @0 :Int64;
  bulk @1 :Sample;
  small @2 :Sample;
}

struct Totals {
  bytes @0 :UInt64;
  objects @1 :UInt64;
}

struct PutItem {
  key @0 :Data;
  size @1 :UInt64;
}

struct Located {
  state @0 :UInt16;  # a sluice::ObjectLocation::State
  version @1 :UInt64;
  size @2 :UInt64;
  holder @3 :UInt32;
}

struct Envelope {
  request @0 :UInt64;

  union {
    unknown @1 :Void;
    done @2 :Void;
    failure :group {
      code @3 :UInt16;  # a sluice::Errc
      text @4 :Text;
      isLost @129 :Bool;
    }

    join :group {
      worker @5 :UInt64;
      name @6 :Text;
      machine @7 :Text;
      memory @8 :UInt64;
      address @9 :Address;
      parking @65 :Bool;
      process @78 :UInt64;
      lastEpoch @79 :UInt64;
      grace @84 :Int64 = -1;
      diskRate @86 :UInt64;  # 0 for no limit
      learnt @87 :List(Standing);
      record @88 :Data;
      zone @93 :Text;
      shortestNotice @94 :Int64 = -1;
      knowsBuckets @97 :Bool;
      bucket @98 :BucketAddress;
      highestVersion @99 :UInt64;
      hasOwnStore @119 :Bool;
      takesValues @130 :Bool;
    }
    load :group {
      tasks @10 :UInt32;
      taskOutputBytes @11 :UInt64;
      readers @12 :UInt32;
      checkpointBytes @120 :UInt64;
    }
    stored :group {
      byDrain @13 :Bool;
      id @14 :UInt64;
      objects @15 :List(Info);
    }
    notice :group {
      source @16 :Text;
      timeLeft @17 :Int64 = -1;
      wholeMachine @18 :Bool;
      firm @90 :Bool;
    }
    withdraw :group {
      source @19 :Text;
    }
    sendFailed :group {
      send @20 :UInt64;
      cause @21 :Text;
    }
    probed :group {
      id @22 :UInt64;
      result @23 :ProbeResult;
    }
    synced @24 :Void;

    sync @25 :Void;
    setState :group {
      state @26 :UInt16;  # a sluice::WorkerState
    }
    admission :group {
      open @27 :Bool;
      within @28 :Int64 = -1;
      outputBytes @29 :Int64 = -1;
    }
    reserve :group {
      bytes @30 :UInt64;
    }
    probe :group {
      id @31 :UInt64;
      peer @32 :Address;
      duration @33 :Int64;
      mostBytes @91 :UInt64 = 0xffffffffffffffff;
      toBucket @100 :Bool;
    }
    send :group {
      id @34 :UInt64;
      peer @35 :Address;
      objects @36 :List(Ref);
      toBucket @101 :Bool;
      receiver @102 :UInt64;
    }
    abort :group {
      send @37 :UInt64;
    }
    erase :group {
      objects @38 :List(Ref);
    }
    release @39 :Void;

    beginPut :group {
      key @40 :Data;
      size @41 :UInt64;
      recompute @42 :Int64 = -1;
      worker @43 :Text;
      copies @95 :UInt32 = 1;
      value @131 :Data;
    }
    placement :group {
      version @44 :UInt64;
      address @45 :Address;
      second @96 :Address;
    }
    endPut :group {
      version @46 :UInt64;
      sent @47 :Bool;
    }
    locate :group {
      key @48 :Data;
    }
    location :group {
      version @49 :UInt64;
      holders @50 :List(Address);
    }
    remove :group {
      key @51 :Data;
    }
    list :group {
      after @52 :Data;
      prefix @132 :Data;
      limit @133 :UInt32 = 4096;
      isFirst @134 :Bool;
    }
    listing :group {
      objects @53 :List(Listed);
    }
    drain :group {
      workers @54 :List(Text);
      within @55 :Int64 = -1;
      firm @92 :Bool = true;
    }
    drains :group {
      ids @56 :List(UInt64);
    }
    cancel :group {
      worker @57 :Text;
    }
    expect :group {
      count @58 :UInt32;
      in @59 :Int64;
    }
    readStatus @60 :Void;
    readReport :group {
      drain @61 :UInt64;
    }
    readMore @62 :Void;
    document :group {
      part @63 :Data;
      more @64 :Bool;
    }

    held :group {
      objects @66 :List(Info);
    }
    damaged :group {
      object @67 :Ref;
    }

    riskHint :group {
      atRisk @68 :Bool;
    }
    blind :group {
      why @69 :Text;
    }
    inspect :group {
      workers @70 :List(Text);
    }
    inspection :group {
      addresses @71 :List(Address);
      margin @72 :Int64 = -1;
      safetyFactor @73 :Float64;
      maxBandwidth @85 :Float64;  # 0 for none
      bucket @115 :BucketAddress;
    }

    scale :group {
      machines @74 :UInt32;
    }
    demand :group {
      tasks @75 :UInt32;
      tasksPerMachine @76 :UInt32;
    }
    why :group {
      name @77 :Data;
    }

    alive :group {
      epoch @80 :UInt64;
    }
    peers :group {
      peers @81 :List(FallbackPeer);
    }
    fallback :group {
      notices @82 :List(Standing);
      shares @83 :List(FallbackPeer);
    }
    remember :group {
      record @89 :Data;
    }

    useBucket @103 :BucketAddress;
    bucketHealth :group {
      why @104 :Text;
    }
    sendBusy :group {
      send @105 :UInt64;
    }
    uploaded :group {
      send @106 :UInt64;
      segment @107 :Text;
    }
    download :group {
      send @108 :UInt64;
      receiver @109 :UInt64;
      objects @110 :List(Parked);
    }
    verify :group {
      objects @111 :List(Ref);
    }
    tombstone :group {
      key @112 :Data;
      floor @113 :UInt64;
    }
    machineIdentified :group {
      machine @116 :Text;
      zone @117 :Text;
      shortestNotice @118 :Int64 = -1;
    }

    watch :group {
      all @121 :Bool;
    }
    find :group {
      keys @122 :List(Data);
      prefix @123 :Data;
      forRemoval @124 :Bool;
    }
    storeChanged :group {
      written @125 :List(Info);
      erased @126 :List(Ref);
      unreported @127 :Totals;
      invalid @128 :Totals;
    }
    unreadable :group {
      object @149 :Ref;
      why @150 :Data;
    }

    store :group {
      object @135 :Info;
      value @136 :Data;
    }
    beginPutMany :group {
      items @137 :List(PutItem);
      recompute @138 :Int64 = -1;
      worker @139 :Text;
      copies @140 :UInt32 = 1;
    }
    outcomes @141 :List(Bool);
    locateMany @142 :List(Data);
    locations :group {
      items @143 :List(Located);
      holders @144 :List(Address);
    }
    describe @145 :Data;
    objectLocation :group {
      state @146 :UInt16;  # a sluice::ObjectLocation::State
      object @147 :Listed;
    }
    removeMany @148 :List(Data);
    readLosses @151 :Void;
    forgetLosses @152 :Void;
  }

  # With synced.
  notDurableBecause @114 :Text;
}
