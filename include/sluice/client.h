#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sluice/error.h"
#include "sluice/status.h"
#include "sluice/types.h"

namespace sluice {

struct PutOptions {
  // Where to store the object. If empty, on the least loaded worker that is not leaving.
  std::string worker;
  std::optional<Duration> recompute;
  // With 2, `put` returns once two machines hold the object, and the fleet keeps it on two.
  std::uint32_t copies = 1;
};

struct PutItem {
  std::string key;
  std::span<const std::byte> bytes;
};

struct ListOptions {
  // Only keys that begin with this.
  std::string prefix;
  // Only keys that sort after this. For the next page, it is the last key of the previous one.
  std::string after;
  // A page that is shorter than this is the last.
  std::size_t limit = SIZE_MAX;
};

struct ListedObject {
  ObjectInfo object;
  // The names of the workers that hold it; those that stay come first.
  std::vector<std::string> workers;
};

struct ObjectLocation {
  // A key is `absent` if it was never stored, or has been removed.
  enum class State { absent, stored, lost };

  State state = State::absent;
  // These two are as in ListedObject, and empty unless the object is stored.
  ObjectInfo object;
  std::vector<std::string> workers;
};

// A connection to a fleet. Every call blocks for a bounded time, and throws Error when it fails.
// Not thread-safe: use one for each thread.
// Calls do their I/O on the caller's thread, and poll for up to 0.2 ms before they sleep. A client
// also has a thread for heartbeats, and up to 8 more once it has put an object of more than 4 KiB.
class Client {
 public:
  // `timeout` is as in `set_timeout`, and bounds connecting too.
  explicit Client(const Endpoint& coordinator, const Security& security = {},
                  std::optional<Duration> timeout = {});
  ~Client();
  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;

  // Bounds each later call as a whole, with its retries. A call that has not ended by then throws
  // Errc::timed_out, and may still take effect.
  void set_timeout(std::optional<Duration> timeout);

  // While a later call puts or gets an object of more than 1 MiB, `on_progress` is told of each
  // further part that has crossed. A second copy or attempt counts again, and smaller objects may
  // count or not. It may run on another thread, and must not block, throw or use this client.
  using OnProgress = std::function<void(std::uint64_t bytes)>;
  void set_progress(OnProgress on_progress);

  // Stores a newer version of `key`. After Errc::no_room, the older one is still there.
  void put(const std::string& key, std::span<const std::byte> bytes,
           const PutOptions& options = {});

  // Reads the newest version, following it if it moves. Errc::not_found if there is none, and
  // then Error::is_lost tells whether there was one.
  [[nodiscard]] std::vector<std::byte> get(const std::string& key);

  // Reads into the start of `buffer`, and returns the object's size. Errc::no_room if it is too
  // small. After any failure its contents are undefined.
  [[nodiscard]] std::size_t get_into(const std::string& key, std::span<std::byte> buffer);

  // Returns whether the key existed.
  bool remove(const std::string& key);

  // A batch may have any length. It does what a call for each item would do, in order, so the last
  // put of a key stays. It is not atomic: an item that fails does not stop the others, and the call
  // ends by throwing BatchError. After Errc::unreachable, protocol or timed_out, the items that are
  // not done yet fail with that error too.
  // Such a put or removal may have taken effect. A batch moves in pages of at most 1,024 items and
  // 1 MiB, and each page of puts goes to the worker that is least loaded then.
  void put_many(std::span<const PutItem> items, const PutOptions& options = {});

  // Calls `on_object` once for each key that is read, with its index, in no fixed order. It must
  // not use this client. What it throws ends the batch, and passes through. A missing key
  // counts as a failure.
  using OnObject = std::function<void(std::size_t index, std::vector<std::byte> bytes)>;
  void get_many(std::span<const std::string> keys, const OnObject& on_object);

  // Returns whether each key existed.
  std::vector<bool> remove_many(std::span<const std::string> keys);

  // Says where an object is, without reading it.
  // An older coordinator gives Errc::protocol.
  [[nodiscard]] ObjectLocation locate(const std::string& key);

  // Ordered by key. By default, every object.
  [[nodiscard]] std::vector<ListedObject> list(const ListOptions& options = {});

  // Retires the workers together, and returns their drains' ids in the same order. Without
  // `within` they start at once and wait for room as long as it takes. If one name is unknown,
  // none is retired.
  std::vector<std::uint64_t> drain(const std::vector<std::string>& workers,
                                   std::optional<Duration> within = {});

  // Returns the drain's report once it has ended, or after `at_most`, when its outcome may still be
  // `running`. It outlasts a restart of the coordinator. The time-out bounds each of its requests,
  // and not the wait.
  // It fails after 15 s without a coordinator. One without a journal starts its drain ids again at
  // a restart, but a wait that is under way follows the worker.
  DrainReport wait_for_drain(std::uint64_t drain_id, std::optional<Duration> at_most = {});

  // Withdraws a `drain`. Errc::refused if the worker has another notice, or none.
  void cancel(const std::string& worker);

  // Says that something else is launching `count` workers, due `in` from now.
  void expect(std::uint32_t count, Duration in);

  // The fleet's target is the larger of these two, within its min and max, and each returns it.
  // `tasks` counts all that run or wait. Errc::refused if the coordinator has no provider.
  std::uint32_t scale(std::uint32_t machines);
  std::uint32_t demand(std::uint32_t tasks, std::uint32_t tasks_per_machine = 1);

  // Explains, for a person, the state of one worker or machine, or of the whole fleet.
  [[nodiscard]] std::string why(const std::string& name = {});

  [[nodiscard]] Status status();

  // What is lost now, with all keys. Just after a restart of the coordinator, it waits for the
  // workers that held data.
  [[nodiscard]] std::vector<Loss> losses();

  // Gives up everything that is lost: the keys count as removed, and the losses end.
  void forget_losses();

  // One drain's report, with all of its lost keys.
  [[nodiscard]] DrainReport report(std::uint64_t drain_id);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice
