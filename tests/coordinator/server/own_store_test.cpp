#include <random>
#include <stdexcept>
#include <thread>

#include "tests/coordinator/server/fleet.h"
#include "tests/support/map_store.h"
#include "tests/support/scratch_folder.h"

namespace sluice::test {
namespace {

using Contents = std::map<std::string, MapStore::Bytes>;
using testing::HasSubstr;

class OwnStore : public Fleet {
 protected:
  template <typename Store = MapStore>
  Store& add_own(const std::string& name, std::uint64_t memory = 64 * kMiB) {
    const auto store = std::make_shared<Store>();
    stores[name] = store;
    WorkerOptions options = options_for(name, memory);
    options.store = store;
    options.machine_id = name;
    add(options);
    return *store;
  }

  static Contents write(MapStore& store, const std::string& prefix, int count,
                        std::size_t size = 1000) {
    Contents written;
    for (int i = 0; i < count; ++i) {
      const std::string key = prefix + std::to_string(i);
      store.set(key, written[key] = pattern(size, std::hash<std::string>{}(key)));
    }
    return written;
  }

  static bool comes_to_hold(MapStore& store, const Contents& wanted) {
    return eventually([&] { return store.contents() == wanted; });
  }

  DrainReport drain(const std::string& worker) {
    const std::uint64_t id = client->drain({worker}).front();
    expect_released(worker);
    return client->report(id);
  }

  bool comes_to_log(const std::string& text) {
    return eventually([&] {
      const std::scoped_lock lock(log_mutex);
      return log.find(text) != std::string::npos;
    });
  }

  std::map<std::string, std::shared_ptr<MapStore>> stores;
};

TEST_F(OwnStore, IsKnownOnlyByItsTotalsUntilItDrainsIntoAnother) {
  MapStore& a = add_own("a");
  MapStore& b = add_own("b");
  Contents all = write(a, "k", 5000, 100);
  for (const std::string& key : {std::string("\xff\0", 2), std::string("empty")})
    a.set(key, all[key]);
  EXPECT_TRUE(eventually([&] { return status_of("a").objects == all.size(); }));
  EXPECT_EQ(status_of("a").bytes, 500'000);
  EXPECT_EQ(a.listings, 0);

  const DrainReport report = drain("a");
  EXPECT_EQ(report.outcome, DrainOutcome::complete);
  EXPECT_EQ(report.saved_bytes, 500'000);
  EXPECT_TRUE(b.contents() == all);
  EXPECT_TRUE(a.contents() == all);
  EXPECT_TRUE(eventually([&] { return status_of("b").bytes == 500'000; }));
}

TEST_F(OwnStore, KeysOfOneVersionPassThroughSluicesStoreAndParking) {
  const ScratchFolder folder;
  const Contents all = write(add_own("a"), "k", 50);
  add("native");
  drain("a");
  WorkerOptions parking = options_for("disk");
  parking.park_dir = folder / "parking";
  add(parking);
  client->drain({"native"}, 1s);
  expect_released("native");
  EXPECT_TRUE(comes_to_hold(add_own("b"), all));
}

TEST_F(OwnStore, EarlyCopiesFollowWhatTheApplicationDoesDuringTheHold) {
  MapStore& a = add_own("a");
  MapStore& b = add_own("b");
  write(a, "k", 4);
  workers["a"]->drain(10min);
  EXPECT_TRUE(comes_to_hold(b, a.contents()));

  a.set("k0", pattern(1000, 77), 1);
  a.set("k1", pattern(999, 78));
  a.erase("k2");
  a.set("new", pattern(10));
  EXPECT_TRUE(comes_to_hold(b, a.contents()));
  a.set("k2", pattern(5));
  b.erase("k3");
  EXPECT_TRUE(comes_to_hold(b, a.contents()));
  EXPECT_EQ(a.contents().size(), 5);

  MapStore& replacement = add_own("c");
  expect_released("a");
  EXPECT_TRUE(replacement.contents() == a.contents());
  EXPECT_TRUE(comes_to_hold(b, {}));
}

TEST_F(OwnStore, AWithdrawnNoticeDropsOnlyWhatSluiceHasCopied) {
  restart({.policy = {.early_copy = EarlyCopy::all}});
  MapStore& a = add_own("a");
  MapStore& b = add_own("b");
  const Contents all = write(a, "k", 3);
  const Contents replica = write(b, "k", 1);
  client->drain({"a"}, 10min);
  EXPECT_TRUE(comes_to_hold(b, all));
  client->cancel("a");
  EXPECT_TRUE(comes_to_hold(b, replica));
  EXPECT_TRUE(a.contents() == all);
}

TEST_F(OwnStore, ASpareCopyStaysIfTheApplicationHasAClaimToItsKey) {
  restart({.policy = {.protect = Protect::no_notice}});
  MapStore& a = add_own("a");
  MapStore& b = add_own("b");
  b.set("older", pattern(10), 1);
  a.set("older", pattern(10, 1), 2);
  Contents kept = write(a, "k", 3);
  EXPECT_TRUE(comes_to_hold(b, a.contents()));
  b.set("k0", kept["k0"]);
  b.make_own("k1");
  for (const auto& [key, bytes] : a.contents()) a.erase(key);

  // They are b's now, and so are protected in turn.
  kept.erase("k2");
  kept["older"] = pattern(10, 1);
  EXPECT_TRUE(comes_to_hold(a, kept));
  EXPECT_TRUE(b.contents() == kept);
}

TEST_F(OwnStore, ALeaverDoesNotRelyOnReplicasThatHaveJustBeenErased) {
  const Contents all = write(add_own("a"), "k", 5);
  MapStore& b = add_own("b");
  write(b, "k", 5);
  auto task = workers["a"]->try_start();
  const std::uint64_t id = client->drain({"a"}).front();
  EXPECT_TRUE(eventually([&] { return client->report(id).saved_bytes == 5000; }));
  for (const auto& [key, bytes] : all) b.erase(key);
  task.reset();
  expect_released("a");
  EXPECT_TRUE(b.contents() == all);
}

TEST_F(OwnStore, ASlowReadStillMakesProgress) {
  struct Store : MapStore {
    std::optional<View> read(const std::string& key) override {
      std::this_thread::sleep_for(8ms);
      return MapStore::read(key);
    }
  };
  const Contents all = write(add_own<Store>("a"), "k", 800);
  MapStore& b = add_own("b");
  drain("a");
  EXPECT_TRUE(b.contents() == all);
  const std::scoped_lock lock(log_mutex);
  EXPECT_THAT(log, testing::Not(HasSubstr("sending to b failed")));
}

TEST_F(OwnStore, ASlowReserveIsNoStall) {
  struct Store : MapStore {
    std::optional<Reservation> reserve(const ObjectInfo& object) override {
      std::this_thread::sleep_for(35ms);
      return MapStore::reserve(object);
    }
  };
  const Contents all = write(add_own("a"), "k", 100);
  MapStore& b = add_own<Store>("b");
  drain("a");
  EXPECT_TRUE(b.contents() == all);
  const std::scoped_lock lock(log_mutex);
  EXPECT_THAT(log, testing::Not(HasSubstr("sending to b failed")));
}

TEST_F(OwnStore, ErasingAReplicaLeavesTheCopyThatADrainHasSaved) {
  const Contents all = write(add_own("a"), "k", 1);
  MapStore& b = add_own("b");
  drain("a");
  MapStore& c = add_own("c");
  write(c, "k", 1);
  EXPECT_EQ(client->list().at(0).workers.size(), 2);
  c.erase("k0");
  EXPECT_TRUE(
      eventually([&] { return client->locate("k0").workers == std::vector<std::string>{"b"}; }));
  EXPECT_TRUE(b.contents() == all);
}

TEST_F(OwnStore, TheHigherVersionWinsOnEitherSide) {
  MapStore& a = add_own("a");
  MapStore& b = add_own("b");
  a.set("newer here", pattern(10, 2), 2);
  b.set("newer here", pattern(10, 1), 1);
  a.set("newer there", pattern(10, 3), 3);
  b.set("newer there", pattern(10, 4), 4);
  EXPECT_EQ(drain("a").outcome, DrainOutcome::complete);
  EXPECT_TRUE(
      (b.contents() == Contents{{"newer here", pattern(10, 2)}, {"newer there", pattern(10, 4)}}));
}

TEST_F(OwnStore, ATaskKeepsItsWorkerUntilItsResultIsSaved) {
  MapStore& a = add_own("a");
  MapStore& b = add_own("b");
  auto task = workers["a"]->try_start();
  client->drain({"a"});
  EXPECT_TRUE(eventually([&] { return task->stop_token().stop_requested(); }));
  EXPECT_EQ(workers["a"]->wait_for(300ms), std::nullopt);
  const Contents result = write(a, "k", 1);
  task.reset();
  expect_released("a");
  EXPECT_TRUE(b.contents() == result);
}

TEST_F(OwnStore, SpareCopiesOutliveAKillButNotAnErasure) {
  restart({.policy = {.protect = Protect::no_notice}});
  MapStore& a = add_own("a");
  MapStore& b = add_own("b");
  write(a, "k", 3);
  EXPECT_TRUE(comes_to_hold(b, a.contents()));
  a.erase("k0");
  a.set("k1", pattern(1000, 9), 1);
  EXPECT_TRUE(comes_to_hold(b, a.contents()));

  EXPECT_TRUE(eventually([&] { return status_of("a").unprotected_bytes == 0; }));
  workers.erase("a");
  EXPECT_TRUE(comes_to_hold(add_own("c"), a.contents()));
  EXPECT_TRUE(client->status().losses.empty());
}

TEST_F(OwnStore, ALossWithoutNoticeIsCountedFromTheTotals) {
  write(add_own("a"), "k", 3);
  EXPECT_TRUE(eventually([&] { return status_of("a").objects == 3; }));
  std::ignore = client->get("k0");
  workers.erase("a");
  ASSERT_TRUE(eventually([&] { return !client->status().losses.empty(); }));
  EXPECT_EQ(client->status().losses[0].lost_objects, 3);
  EXPECT_EQ(client->status().losses[0].lost_bytes, 3000);

  // Its application stores the one key that is known again, and tells nobody.
  write(add_own("b"), "k", 1);
  EXPECT_TRUE(eventually([&] { return client->losses().at(0).lost_objects == 2; }));
  client->forget_losses();
  EXPECT_TRUE(client->losses().empty());
}

TEST_F(OwnStore, DrainsWithoutACoordinator) {
  MapStore& a = add_own("a");
  MapStore& b = add_own("b");
  // The worker has heard of its peer once it has answered a later request.
  std::ignore = client->list();
  coordinator.reset();
  const Contents all = write(a, "k", 100);
  std::this_thread::sleep_for(2500ms);
  workers["a"]->drain(1min);
  expect_released("a");
  EXPECT_TRUE(b.contents() == all);
}

TEST_F(OwnStore, ResumesItsDrainAtANewCoordinator) {
  MapStore& a = add_own("a");
  write(a, "k", 10);
  workers["a"]->drain(10min);
  EXPECT_TRUE(eventually([&] { return status_of("a").state == WorkerState::holding; }));
  const Endpoint address = coordinator->endpoint();
  coordinator.reset();
  a.erase("k0");
  write(a, "later", 3);
  restart({.listen = address});
  EXPECT_TRUE(eventually([&] { return status_of("a").state == WorkerState::holding; }));
  MapStore& b = add_own("b");
  expect_released("a");
  EXPECT_TRUE(b.contents() == a.contents());
}

TEST_F(OwnStore, ClientsFindItsObjectsOnDemand) {
  MapStore& a = add_own("a");
  Contents all = write(a, "k", 4);
  EXPECT_EQ(client->get("k0"), all["k0"]);
  EXPECT_EQ(client->locate("k1").workers, std::vector<std::string>{"a"});
  a.set("k0", pattern(7), 1);
  EXPECT_EQ(client->get("k0"), pattern(7));
  a.erase("k1");
  EXPECT_TRUE(fails(Errc::not_found, "no object has", [&] { std::ignore = client->get("k1"); }));

  EXPECT_TRUE(client->remove("k2"));
  EXPECT_TRUE(eventually([&] { return !a.contents().contains("k2"); }));
  a.set("k2", pattern(8));
  EXPECT_EQ(client->get("k2"), pattern(8));
  a.set("other", {});
  EXPECT_EQ(client->list({.prefix = "k"}).size(), 3);
}

TEST_F(OwnStore, TakesPutsWithinItsLimit) {
  MapStore& a = add_own("a", 1000);
  a.set("k", pattern(400), 1);
  client->put("k", pattern(300, 1));
  workers["a"]->try_start()->put("result", pattern(300, 2));
  EXPECT_TRUE((a.contents() == Contents{{"k", pattern(300, 1)}, {"result", pattern(300, 2)}}));
  EXPECT_TRUE(fails(Errc::no_room, "room for 400",
                    [&] { workers["a"]->try_start()->put("more", pattern(401)); }));

  // The application's version is lower than that of the put, and its value still counts.
  a.set("k", pattern(300, 3));
  EXPECT_EQ(client->get("k"), pattern(300, 3));
}

TEST_F(OwnStore, IsNotReleasedWhileItCannotBeListed) {
  struct Store : MapStore {
    std::vector<ObjectInfo> list() override {
      if (is_broken) throw std::runtime_error("busy");
      return MapStore::list();
    }
    std::atomic<bool> is_broken = true;
  };
  Store& a = add_own<Store>("a");
  MapStore& b = add_own("b");
  const Contents all = write(a, "k", 3);
  client->drain({"a"});
  EXPECT_TRUE(comes_to_log("the store's list has failed: busy"));
  EXPECT_EQ(workers["a"]->wait_for(500ms), std::nullopt);
  a.is_broken = false;
  expect_released("a");
  EXPECT_TRUE(b.contents() == all);
}

struct RefusingStore : MapStore {
  bool accept(const ObjectInfo& /*object*/, Reservation /*reservation*/) override {
    throw std::runtime_error("cannot decode");
  }
};

TEST_F(OwnStore, WhatAReceiverCannotAcceptGoesElsewhere) {
  const Contents all = write(add_own("a"), "k", 3);
  add_own<RefusingStore>("b");
  client->drain({"a"});
  EXPECT_TRUE(comes_to_log("sending to b failed: the store's accept"));
  MapStore& c = add_own("c");
  expect_released("a");
  EXPECT_TRUE(c.contents() == all);
}

TEST_F(OwnStore, AnObjectThatNobodyAcceptsKeepsNoOtherFromBeingSaved) {
  struct Store : MapStore {
    bool accept(const ObjectInfo& object, Reservation reservation) override {
      if (object.key == "k7") throw std::runtime_error("cannot decode");
      return MapStore::accept(object, std::move(reservation));
    }
  };
  Contents all = write(add_own("a"), "k", 30, kMiB);
  all.erase("k7");
  MapStore& b = add_own<Store>("b");
  client->drain({"a"});
  EXPECT_TRUE(comes_to_hold(b, all));
}

TEST_F(OwnStore, ASoloDrainDoesNotCountWhatAReceiverCannotAccept) {
  write(add_own("a"), "k", 3);
  add_own<RefusingStore>("b");
  std::ignore = client->list();
  coordinator.reset();
  workers["a"]->drain(1min);
  EXPECT_TRUE(comes_to_log("cannot decode"));
  EXPECT_EQ(workers["a"]->wait_for(2500ms), std::nullopt);
}

TEST_F(OwnStore, AnObjectThatCannotBeReadKeepsNoOtherFromBeingSaved) {
  struct Store : MapStore {
    std::optional<View> read(const std::string& key) override {
      if (key == "k0") throw std::runtime_error("cannot encode");
      return MapStore::read(key);
    }
  };
  Contents all = write(add_own<Store>("a"), "k", 20);
  MapStore& b = add_own("b");
  const std::uint64_t id = client->drain({"a"}, 3s).front();
  const DrainReport report = client->wait_for_drain(id, kPatience);
  EXPECT_EQ(report.lost_keys, std::vector<std::string>{"k0"});
  EXPECT_THAT(report.lost_because, HasSubstr("cannot encode"));
  all.erase("k0");
  EXPECT_TRUE(b.contents() == all);
}

TEST_F(OwnStore, AReadThatFailsIsTriedAgain) {
  struct Store : MapStore {
    std::optional<View> read(const std::string& key) override {
      if (is_broken) throw std::runtime_error("busy");
      return MapStore::read(key);
    }
    std::atomic<bool> is_broken = true;
  };
  auto& a = add_own<Store>("a");
  MapStore& b = add_own("b");
  const Contents all = write(a, "k", 3);
  client->drain({"a"});
  EXPECT_TRUE(comes_to_log("a cannot save"));
  a.is_broken = false;
  expect_released("a");
  EXPECT_TRUE(b.contents() == all);
}

TEST_F(OwnStore, ReportsObjectsThatBreakALimitAsLost) {
  MapStore& a = add_own("a");
  MapStore& b = add_own("b");
  const Contents valid = write(a, "k", 2);
  a.set(std::string(kMaxKeyBytes + 1, 'x'), pattern(10));
  a.set("huge version", pattern(20), UINT64_MAX);
  const DrainReport report = drain("a");
  EXPECT_EQ(report.outcome, DrainOutcome::partial);
  EXPECT_EQ(report.lost_objects, 2);
  EXPECT_EQ(report.lost_bytes, 30);
  EXPECT_TRUE(b.contents() == valid);
  EXPECT_TRUE(comes_to_log("cannot be saved"));
}

TEST_F(OwnStore, AWaveKeepsTheLastValueOfEveryKeyThatTasksChange) {
  std::map<std::string, std::jthread> applications;
  for (const std::string name : {"a", "b", "c"}) {
    MapStore& store = add_own(name);
    applications[name] = std::jthread([&store, &worker = *workers[name], name] {
      std::minstd_rand random(name[0]);
      for (std::uint64_t version = 1; !worker.wait_for(1ms); ++version) {
        const auto task = worker.try_start();
        const std::string key = name + std::to_string(random() % 40);
        if (task && random() % 4 == 0) {
          store.erase(key);
        } else if (task) {
          store.set(key, pattern(random() % 20'000, version), version);
        }
      }
    });
  }
  MapStore& stayer = add_own("stayer");
  for (const auto& [name, thread] : applications) workers[name]->drain(4s);
  Contents last;
  for (auto& [name, thread] : applications) {
    thread.join();
    last.merge(stores[name]->contents());
  }
  const Contents saved = stayer.contents();
  ASSERT_GT(last.size(), 50);
  for (const auto& [key, bytes] : last)
    EXPECT_TRUE(saved.contains(key) && saved.at(key) == bytes) << key;
}

}  // namespace
}  // namespace sluice::test
