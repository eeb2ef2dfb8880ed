#include "worker/store/bucket/lease.h"

#include <thread>

#include <boost/asio/ip/host_name.hpp>
#include <unistd.h>

#include "base/format.h"
#include "sluice/error.h"

namespace sluice::bucket {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPollEvery = 1s;
constexpr Duration kConfirmationLasts = Lease::kTakenOverAfter / 2;
constexpr Duration kChallengerPollsEvery = 250ms;
// A write fails only if another process has written meanwhile.
constexpr int kMostLeaseWrites = 8;

TimePoint lease_now() { return std::chrono::steady_clock::now(); }

[[noreturn]] void throw_contended(const S3& s3) {
  throw Error(Errc::refused, s3.address().url + ": other processes keep writing its lease");
}

}  // namespace

Lease::Lease(S3& s3, Logger log)
    : s3_(s3),
      log_(std::move(log)),
      own_{.owner = fmt::format("{:016x}", random_id()),
           .host = fmt::format("process {} on {}", ::getpid(), boost::asio::ip::host_name())} {
  acquire();
  poller_.emplace(kPollEvery, [this](const std::stop_token& stop) { return poll(stop); });
}

Lease::~Lease() {
  poller_.reset();
  if (is_lost_) return;
  try {
    const Stored stored = read({});
    if (stored.record.owner != own_.owner) return;
    if (own_.tombstones.empty() && stored.record.challenger.empty()) {
      s3_.remove(std::string(kLeaseName), {});
    } else {
      write({.tombstones = own_.tombstones}, stored.etag, {});
    }
  } catch (const Error& error) {
    log_(LogLevel::warning, "cannot give up the lease: {}", error.what());
  }
}

void Lease::confirm(const std::stop_token& stop) {
  const auto is_confirmed = [&] { return lease_now() - confirmed_at_.load() < kConfirmationLasts; };
  if (is_confirmed()) return;
  const std::scoped_lock lock(mutex_);
  if (!is_confirmed()) assert_ownership(stop);
}

Tombstones Lease::tombstones() const {
  const std::scoped_lock lock(mutex_);
  return own_.tombstones;
}

void Lease::set_tombstones(const Tombstones& tombstones, const std::stop_token& stop) {
  const std::scoped_lock lock(mutex_);
  own_.tombstones = tombstones;
  assert_ownership(stop);
}

Lease::Stored Lease::read(const std::stop_token& stop) {
  std::optional<S3::Document> document = s3_.get(std::string(kLeaseName), {stop});
  if (!document) return {};
  try {
    return {decode_lease(document->text), std::move(document->etag)};
  } catch (const Error& error) {
    throw Error(error.code(),
                fmt::format("cannot read {}/{}: {}", s3_.address().url, kLeaseName, error.what()));
  }
}

bool Lease::write(const LeaseRecord& record, const std::string& etag, const std::stop_token& stop) {
  return s3_.put_if(std::string(kLeaseName), {encode_lease(record), etag}, {stop});
}

// Each write is followed by a read, because its response may have been lost.
void Lease::acquire() {
  std::optional<TimePoint> challenged_at;
  for (int writes = 0; writes < kMostLeaseWrites;) {
    const TimePoint began = lease_now();
    auto [record, etag] = read({});
    if (record.owner == own_.owner) return;
    if (!record.owner.empty() && record.challenger != own_.owner) {
      if (challenged_at) {
        throw Error(Errc::refused,
                    fmt::format("{} is in use by {}; each fleet needs a prefix of its own",
                                s3_.address().url, printable(record.host)));
      }
      record.challenger = own_.owner;
      if (write(record, etag, {})) challenged_at = lease_now();
      ++writes;
      continue;
    }
    challenged_at = challenged_at.value_or(lease_now());
    if (!record.owner.empty() && began - *challenged_at < kTakenOverAfter) {
      std::this_thread::sleep_for(kChallengerPollsEvery);
      continue;
    }
    if (!record.owner.empty()) {
      log_(LogLevel::info, "taking {} over from {}, which does not answer", s3_.address().url,
           printable(record.host));
    }
    own_.tombstones = std::move(record.tombstones);
    write(own_, etag, {});
    ++writes;
  }
  throw_contended(s3_);
}

// Makes the stored lease equal to `own_`, which also clears a challenge.
void Lease::assert_ownership(const std::stop_token& stop) {
  for (int writes = 0; !is_lost_; ++writes) {
    if (writes == kMostLeaseWrites) throw_contended(s3_);
    const TimePoint began = lease_now();
    const auto [record, etag] = read(stop);
    if (!etag.empty() && record.owner != own_.owner) {
      is_lost_ = true;
    } else if (record == own_ || write(own_, etag, stop)) {
      confirmed_at_ = began;
      return;
    }
  }
  confirmed_at_ = kLongAgo;
  throw Error(Errc::refused, "another fleet has taken over " + s3_.address().url);
}

Duration Lease::poll(const std::stop_token& stop) {
  std::string failure;
  try {
    const std::scoped_lock lock(mutex_);
    assert_ownership(stop);
  } catch (const Error& error) {
    failure = error.what();
  }
  if (is_lost_) log_(LogLevel::error, "{}", failure);
  const std::scoped_lock lock(failure_mutex_);
  failure_ = std::move(failure);
  return is_lost_ ? kLongestDuration : kPollEvery;
}

std::string Lease::failure() const {
  const std::scoped_lock lock(failure_mutex_);
  return failure_;
}

}  // namespace sluice::bucket
