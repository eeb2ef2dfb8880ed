#include "coordinator/monitor/metrics.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <optional>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include "transfer/rpc/status_json.h"
#include "transfer/rpc/utf8.h"

namespace sluice::monitor {
namespace {

std::string pair(std::string_view name, const std::string& value) {
  std::string escaped;
  for (const char c : control::as_utf8(value)) {
    if (c == '\\' || c == '"' || c == '\n') escaped += '\\';
    escaped += c == '\n' ? 'n' : c;
  }
  return fmt::format("{}=\"{}\"", name, escaped);
}

std::string label(std::string_view name, const std::string& value) {
  return '{' + pair(name, value) + '}';
}

class Exposition {
 public:
  // Samples that follow belong to this metric. A name that ends in "_total" is a counter.
  Exposition& metric(std::string_view name, std::string_view help) {
    name_ = fmt::format("sluice_{}", name);
    fmt::format_to(std::back_inserter(text_), "# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help,
                   name.ends_with("_total") ? "counter" : "gauge");
    return *this;
  }

  template <typename Number>
  void sample(Number value, std::string_view labels = {}) {
    fmt::format_to(std::back_inserter(text_), "{}{} {}\n", name_, labels, +value);
  }

  template <typename Number>
  void sample(const std::optional<Number>& value, std::string_view labels) {
    if (value) sample(*value, labels);
  }

  template <typename Read>
  void each(const std::vector<WorkerStatus>& workers, Read read) {
    for (const WorkerStatus& worker : workers) {
      sample(std::invoke(read, worker), label("worker", worker.name));
    }
  }

  [[nodiscard]] std::string take() { return std::move(text_); }

 private:
  std::string name_;
  std::string text_;
};

template <typename Field>
auto forecast(Field Forecast::* field) {
  return [field](const WorkerStatus& worker) {
    const auto& forecast = worker.if_noticed_now;
    return forecast ? std::optional((*forecast).*field) : std::nullopt;
  };
}

void add_fleet(Exposition& out, const Status& status) {
  out.metric("workers", "Live workers.");
  for (const auto state : {WorkerState::running, WorkerState::holding, WorkerState::draining}) {
    out.sample(std::ranges::count(status.workers, state, &WorkerStatus::state),
               label("state", control::name_of(state)));
  }
  out.metric("machines", "Machines in the ledger.");
  out.sample(status.machines.pending, label("state", "pending"));
  out.sample(status.machines.running, label("state", "running"));
  out.sample(status.machines.terminating, label("state", "terminating"));
}

void add_workers(Exposition& out, const std::vector<WorkerStatus>& workers) {
  out.metric("worker_held_bytes", "Bytes in the worker's objects.")
      .each(workers, &WorkerStatus::bytes);
  out.metric("worker_objects", "Objects that the worker holds.")
      .each(workers, &WorkerStatus::objects);
  out.metric("worker_memory_bytes", "The worker's limit.").each(workers, &WorkerStatus::memory);
  out.metric("worker_reserved_bytes", "Room that the worker keeps for leavers.")
      .each(workers, &WorkerStatus::reserved);
  out.metric("worker_at_risk", "1 if the platform hints at a notice.")
      .each(workers, &WorkerStatus::at_risk);
  out.metric("worker_bucket_check_failed", "1 if the worker has failed its check of the bucket.")
      .each(workers,
            [](const WorkerStatus& worker) { return worker.cannot_use_bucket.has_value(); });
  out.metric("worker_cannot_see_notices", "1 if the worker might miss its notice.")
      .each(workers,
            [](const WorkerStatus& worker) { return worker.cannot_see_notices.has_value(); });
  out.metric("worker_deadline_timestamp_seconds", "When a leaver's machine goes.")
      .each(workers, &WorkerStatus::deadline);
  out.metric("worker_forecast_lost_bytes", "What a notice now would lose.")
      .each(workers, forecast(&Forecast::lost_bytes));
  out.metric("worker_forecast_drain_seconds", "How long a drain would take now.")
      .each(workers, forecast(&Forecast::estimated_seconds));
  out.metric("worker_notice_seconds", "The length of the worker's usual notice.")
      .each(workers, forecast(&Forecast::notice_seconds));
}

void add_protection(Exposition& out, const Status& status) {
  out.metric("worker_spare_bytes", "Spare copies that the worker holds for other machines.")
      .each(status.workers, &WorkerStatus::spare_bytes);
  out.metric("worker_unprotected_bytes", "The worker's bytes that have no copy on another machine.")
      .each(status.workers, &WorkerStatus::unprotected_bytes);
  out.metric("worker_unprotected_by_cause_bytes", "The same, by why they have none.");
  for (const WorkerStatus& worker : status.workers) {
    std::map<std::string, std::uint64_t> by_cause;
    for (const Unprotected& part : worker.unprotected) by_cause[part.cause] += part.bytes;
    for (const auto& [cause, bytes] : by_cause) {
      out.sample(bytes, '{' + pair("worker", worker.name) + ',' + pair("cause", cause) + '}');
    }
  }
}

void add_losses(Exposition& out, const std::vector<Loss>& losses) {
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
  for (const Loss& loss : losses) {
    bytes += loss.lost_bytes;
    objects += loss.lost_objects;
  }
  out.metric("lost_now_bytes", "Bytes that are lost, with or without a notice.").sample(bytes);
  out.metric("lost_now_objects", "Objects that are lost, with or without a notice.")
      .sample(objects);
}

void add_drains(Exposition& out, const Status& status, const DrainCounters& counters) {
  std::uint64_t remaining = 0;
  for (const DrainReport& drain : status.drains) remaining += drain.remaining_bytes;
  out.metric("remaining_bytes", "What open drains still have to save.").sample(remaining);
  out.metric("drains_total", "Drains that have ended, by their first outcome.");
  for (const auto& [outcome, count] : counters.ended) {
    out.sample(count, label("outcome", control::name_of(outcome)));
  }
  out.metric("saved_bytes_total", "Bytes that ended drains have saved.")
      .sample(counters.saved_bytes);
  out.metric("lost_bytes_total", "Bytes that drains have reported as lost.")
      .sample(counters.lost_bytes);
  out.metric("lost_objects_total", "Objects that drains have reported as lost.")
      .sample(counters.lost_objects);
  out.metric("vanished_bytes_total", "Bytes on workers that went without any notice.")
      .sample(status.vanished_bytes);
}

}  // namespace

void DrainCounters::add(const std::vector<DrainReport>& drains) {
  const auto raise = [](std::uint64_t& sum, std::uint64_t& counted, std::uint64_t shown) {
    if (shown > counted) sum += shown - std::exchange(counted, shown);
  };
  std::map<std::uint64_t, Counted> latest;
  for (const DrainReport& drain : drains) {
    Counted& counted = latest[drain.id] = counted_[drain.id];
    // An open drain may yet be cancelled, and then it has saved nothing.
    if (drain.outcome == DrainOutcome::complete || drain.outcome == DrainOutcome::partial) {
      raise(saved_bytes, counted.saved_bytes, drain.saved_bytes);
    }
    raise(lost_bytes, counted.lost_bytes, drain.lost_bytes);
    raise(lost_objects, counted.lost_objects, drain.lost_objects);
    if (drain.outcome != DrainOutcome::running && !std::exchange(counted.ended, true)) {
      ++ended[drain.outcome];
    }
  }
  counted_ = std::move(latest);
}

std::string render_metrics(const Status& status, const DrainCounters& counters) {
  Exposition out;
  add_fleet(out, status);
  add_workers(out, status.workers);
  add_protection(out, status);
  add_losses(out, status.losses);
  add_drains(out, status, counters);
  return out.take();
}

}  // namespace sluice::monitor
