#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>

#include "coordinator/server/directory/copies.h"

namespace sluice::server {

// Brings the objects of applications' own stores into the directory. It has only those that a
// drain, protection or a client's request has needed.
class OwnStores {
 public:
  using OnFound = std::function<void(const std::optional<control::Failure>&)>;

  OwnStores(Context& context, Sessions& sessions, Directory& directory, Copies& copies,
            BucketRelay& bucket)
      : context_(context),
        sessions_(sessions),
        directory_(directory),
        copies_(copies),
        bucket_(bucket) {}

  // Tells the worker whether the core needs all of its objects.
  void watch(const Session& session);
  // Throws Errc::protocol if the worker has no own store.
  void on(Session& session, const control::StoreChanged& changed);
  void on(const Session& session, const control::Unreadable& unreadable);

  [[nodiscard]] bool any() const { return sessions_.any_own_store(); }
  // Calls `then` from `run`, once every own store has reported these objects or one has taken too
  // long. Throws Errc::refused if too many lookups are open.
  void find(ConnectionId asker, control::Find objects, OnFound then);
  // Calls `then` once the own stores but the leaver's have reported what has become of the objects
  // that the directory has there, or have taken too long.
  void confirm_copies(WorkerId leaver, const std::function<void()>& then);
  // An application stores a lost key again without telling anyone, so each call asks for a few.
  void seek_lost_keys();
  // Gives up the connection's lookups.
  void forget(ConnectionId asker);
  // Call it at the end of every step.
  void run();

 private:
  struct Lookup {
    ConnectionId asker = 0;
    control::Find objects;
    OnFound then;
    TimePoint give_up_at;
    // The workers that have yet to answer, and those of them that have been asked.
    std::set<WorkerId> silent;
    std::set<WorkerId> asked;
  };

  void add(const Session& session, const std::vector<ObjectInfo>& written);
  void erase(WorkerId worker, const std::vector<ObjectRef>& erased);
  // The record of this very object, if the worker is among its holders.
  [[nodiscard]] std::optional<Directory::Record> find_on(WorkerId worker,
                                                         const ObjectRef& object) const;
  void ask(const std::shared_ptr<Lookup>& lookup);

  Context& context_;
  Sessions& sessions_;
  Directory& directory_;
  Copies& copies_;
  BucketRelay& bucket_;
  std::list<std::shared_ptr<Lookup>> lookups_;
  bool is_seeking_ = false;
  std::size_t next_lost_ = 0;
};

}  // namespace sluice::server
