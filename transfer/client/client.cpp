#include "sluice/client.h"

#include <algorithm>

#include "transfer/client/batch.h"
#include "transfer/client/drain_wait.h"
#include "transfer/rpc/status_json.h"

namespace sluice {
namespace {

using transfer::Deadline;

std::optional<Duration> checked(std::optional<Duration> timeout) {
  if (timeout && *timeout <= Duration::zero()) {
    throw Error(Errc::invalid_argument, "a time-out must be longer than 0");
  }
  return timeout;
}

}  // namespace

// Each function but the constructor starts the time-out.
class Client::Impl {
 public:
  Impl(const Endpoint& coordinator, const Security& security, std::optional<Duration> limit)
      : timeout(checked(limit)), connections(coordinator, security, Deadline(timeout)) {}

  control::Objects objects() { return {connections, Deadline(timeout)}; }
  control::Batch batch() { return {connections, Deadline(timeout)}; }

  template <typename Answer = control::Done>
  Answer call(const control::Message& request) {
    return connections.session.call<Answer>(request, Deadline(timeout));
  }

  std::string read_document(const control::Message& request) {
    const Deadline deadline(timeout);
    auto document = connections.session.call<control::Document>(request, deadline);
    std::string text = std::move(document.part);
    while (document.more) {
      document = connections.session.call<control::Document>(control::ReadMore{}, deadline);
      text += document.part;
    }
    return text;
  }

  std::optional<Duration> timeout;
  control::Connections connections;
};

Client::Client(const Endpoint& coordinator, const Security& security,
               std::optional<Duration> timeout)
    : impl_(std::make_unique<Impl>(coordinator, security, timeout)) {}

Client::~Client() = default;
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;

void Client::set_timeout(std::optional<Duration> timeout) { impl_->timeout = checked(timeout); }

void Client::set_progress(OnProgress on_progress) {
  impl_->connections.on_progress = std::move(on_progress);
}

void Client::put(const std::string& key, std::span<const std::byte> bytes,
                 const PutOptions& options) {
  impl_->objects().put({key, bytes}, options);
}

std::vector<std::byte> Client::get(const std::string& key) { return impl_->objects().get(key); }

std::size_t Client::get_into(const std::string& key, std::span<std::byte> buffer) {
  return impl_->objects().get_into(key, buffer);
}

bool Client::remove(const std::string& key) { return impl_->objects().remove(key); }

void Client::put_many(std::span<const PutItem> items, const PutOptions& options) {
  impl_->batch().put(items, options);
}

void Client::get_many(std::span<const std::string> keys, const OnObject& on_object) {
  impl_->batch().get(keys, on_object);
}

std::vector<bool> Client::remove_many(std::span<const std::string> keys) {
  return impl_->batch().remove(keys);
}

ObjectLocation Client::locate(const std::string& key) {
  return impl_->call<ObjectLocation>(control::Describe{key});
}

// An older coordinator ignores the prefix and the limit, so they are applied here too.
std::vector<ListedObject> Client::list(const ListOptions& options) {
  const Deadline deadline(impl_->timeout);
  std::vector<ListedObject> all;
  control::List request{.after = options.after, .prefix = options.prefix, .is_first = true};
  for (; all.size() < options.limit; request.is_first = false) {
    request.limit =
        static_cast<std::uint32_t>(std::min(options.limit - all.size(), control::kPageObjects));
    auto page = impl_->connections.session.call<control::Listing>(request, deadline);
    if (page.objects.empty()) break;
    request.after = page.objects.back().object.key;
    for (ListedObject& listed : page.objects) {
      if (all.size() < options.limit && listed.object.key.starts_with(options.prefix)) {
        all.push_back(std::move(listed));
      }
    }
  }
  return all;
}

std::vector<std::uint64_t> Client::drain(const std::vector<std::string>& workers,
                                         std::optional<Duration> within) {
  return impl_->call<control::Drains>(control::Drain{workers, within}).ids;
}

DrainReport Client::wait_for_drain(std::uint64_t drain_id, std::optional<Duration> at_most) {
  transfer::DrainWait wait(drain_id);
  wait.wait_until(*this, Deadline(at_most).at());
  return wait.report();
}

void Client::cancel(const std::string& worker) { impl_->call(control::Cancel{worker}); }

void Client::expect(std::uint32_t count, Duration in) { impl_->call(control::Expect{count, in}); }

std::uint32_t Client::scale(std::uint32_t machines) {
  return impl_->call<control::Scale>(control::Scale{machines}).machines;
}

std::uint32_t Client::demand(std::uint32_t tasks, std::uint32_t tasks_per_machine) {
  return impl_->call<control::Scale>(control::Demand{tasks, tasks_per_machine}).machines;
}

std::string Client::why(const std::string& name) {
  return impl_->read_document(control::Why{name});
}

Status Client::status() {
  return control::parse_status(impl_->read_document(control::ReadStatus{}));
}

std::vector<Loss> Client::losses() {
  return control::parse_losses(impl_->read_document(control::ReadLosses{}));
}

void Client::forget_losses() { impl_->call(control::ForgetLosses{}); }

DrainReport Client::report(std::uint64_t drain_id) {
  return control::parse_report(impl_->read_document(control::ReadReport{drain_id}));
}

}  // namespace sluice
