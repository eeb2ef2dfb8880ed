#pragma once

#include <cstddef>
#include <string>
#include <unordered_map>

#include "coordinator/server/sessions.h"

namespace sluice::server {

// Answers what clients ask, and workers for their tasks.
class Requests {
 public:
  Requests(Connections& connections, CoreHost& host, Directory& directory, Writes& writes,
           Members& members, Chronicle& chronicle, PersistentState& archive);

  // Throws Error if the request fails.
  void serve(Caller caller, const control::Message& request);

  // After a restart, the directory is incomplete until the workers are back. Requests that depend
  // on it wait until this time, and are served by the next `resume` after it.
  void postpone_until(TimePoint time) { postponed_until_ = std::max(postponed_until_, time); }
  void resume();

  // Gives up what the connection has left open.
  void forget(ConnectionId connection);

 private:
  struct OpenDocument {
    std::string text;
    std::size_t sent = 0;
  };

  [[nodiscard]] WorkerId place(const control::BeginPut& put) const;
  control::Placement begin_put(ConnectionId writer, const control::BeginPut& put);
  void end_put(Caller caller, const control::EndPut& end);
  void abandon(const Write& write);
  [[nodiscard]] control::Location locate(const std::string& key) const;
  void remove(Caller caller, const std::string& key);
  [[nodiscard]] control::Listing list(const std::string& after) const;
  control::Drains drain(const control::Drain& request);
  void cancel(const std::string& name);
  [[nodiscard]] control::Inspection inspect(const control::Inspect& request) const;
  // Returns the new target.
  std::uint32_t resize(core::Event event);
  [[nodiscard]] std::string why(const std::string& name) const;
  [[nodiscard]] std::string report(DrainId drain) const;
  control::Document begin_document(ConnectionId reader, std::string text);
  control::Document continue_document(ConnectionId reader);

  Connections& connections_;
  CoreHost& host_;
  Directory& directory_;
  Writes& writes_;
  Members& members_;
  Chronicle& chronicle_;
  PersistentState& archive_;
  TimePoint postponed_until_;
  std::vector<std::pair<Caller, control::Message>> postponed_;
  std::unordered_map<ConnectionId, OpenDocument> documents_;
};

}  // namespace sluice::server
