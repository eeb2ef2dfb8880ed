#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/server/server.h"

namespace sluice::server {

// The real Server in virtual time. Its workers send heartbeats and answer Syncs and probes by
// themselves, and leave every other message to the test.
class ServerHost {
 public:
  // The other end of a control connection.
  struct Peer {
    ConnectionId connection = 0;
    bool is_open = true;
    // What it has been sent, apart from answers.
    std::vector<control::Message> commands;
    std::map<control::RequestId, control::Message> answers;

    template <typename Kind>
    [[nodiscard]] std::vector<Kind> heard() const {
      std::vector<Kind> found;
      for (const control::Message& message : commands) {
        if (const auto* match = std::get_if<Kind>(&message)) found.push_back(*match);
      }
      return found;
    }
  };

  struct Worker {
    control::Join join;
    Peer* peer = nullptr;
    std::vector<ObjectInfo> objects;
    control::Load load;
    bool answers_syncs = true;
    std::string not_durable_because;
    bool port_refuses = false;
  };

  // A request, and its answer once that has come.
  struct Call {
    const Peer* peer = nullptr;
    control::RequestId request = 0;

    [[nodiscard]] bool is_answered() const { return peer->answers.contains(request); }
    template <typename Kind>
    [[nodiscard]] Kind answer() const {
      return std::get<Kind>(peer->answers.at(request));
    }
  };

  explicit ServerHost(Options options = {.durable = true});

  void step(Input input);
  void run_for(Duration time);
  // The host stands still, and then wakes before it has read anything.
  void pause(Duration time);
  // A new server starts from what has been committed. Every connection is gone.
  void restart();

  Peer& connect();
  void reset(Peer& peer);
  void say(const Peer& peer, control::Message message);
  Call ask(const Peer& peer, control::Message request);
  // The same, from a new client.
  Call ask(control::Message request) { return ask(connect(), std::move(request)); }

  // A worker named "old" is of a release that knows no buckets, and takes no values.
  Worker& join(const std::string& name, bool parking = false);
  Worker& join_bucket(std::uint64_t highest_version = 0);
  // The worker connects again, and reports what it holds.
  void rejoin(Worker& worker);
  ObjectInfo put(Worker& worker, const std::string& key, std::uint64_t size = 100);
  // Every object of the Send arrives.
  void deliver(const control::Send& send, const Worker& from, Worker& to);

  // Answers the open Commit, which the test must do only while the disk is `slow`.
  void finish_commit();

  [[nodiscard]] Status status() const { return server->core()->status(); }
  [[nodiscard]] std::vector<std::string> keys();

  enum class Disk { fast, slow, full };
  Disk disk = Disk::fast;
  journal::Records committed;
  std::unique_ptr<Server> server;
  // The kind of each decision, and each other line of the log.
  std::vector<std::string> log;
  std::vector<LostTasks> lost_tasks;

 private:
  void carry_out(const output::Transmit& out);
  void carry_out(const output::Close& out);
  void carry_out(const output::CheckPort& out);
  void carry_out(const output::Record& out);
  void carry_out(const output::Commit& out);
  void carry_out(const output::Log& out) { log.push_back(out.line); }
  void carry_out(const Decision& out) { log.push_back(out.kind); }
  void carry_out(const LostTasks& out) { lost_tasks.push_back(out); }
  void carry_out(const auto& /*out*/) {}
  void obey(Worker& worker, const control::Message& command);
  void beat();

  Options options_;
  TimePoint now_;
  TimePoint wake_at_;
  TimePoint beat_at_;
  bool stepping_ = false;
  std::deque<Input> inputs_;
  // By connection, from 1.
  std::deque<Peer> peers_;
  std::deque<Worker> workers_;
  control::RequestId last_request_ = 0;
  journal::Records records_;
  // The open Commit, and the records as they were when it began.
  std::optional<std::pair<std::uint64_t, journal::Records>> commit_;
};

}  // namespace sluice::server
