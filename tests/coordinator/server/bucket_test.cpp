// The Server between workers and a bucket, in virtual time.

#include <gmock/gmock.h>

#include "tests/coordinator/server/server_host.h"

namespace sluice::server {
namespace {

using namespace std::chrono_literals;

class BucketRelayTest : public testing::Test, protected ServerHost {
 protected:
  // Returns the upload of "k", which is left open.
  control::Send order_upload() {
    ask(control::Drain{{"a"}, 1s});
    run_for(500ms);
    return a.peer->heard<control::Send>().at(0);
  }

  void park() {
    deliver(order_upload(), a, bucket);
    run_for(500ms);
    ASSERT_THAT(a.peer->heard<control::Release>(), testing::SizeIs(1));
  }

  Worker& a = join("a");
  Worker& bucket = join_bucket();
  ObjectInfo object = put(a, "k");
};

TEST_F(BucketRelayTest, WorkersLearnOfTheBucketWhicheverJoinsFirst) {
  for (const Worker* worker : {&a, &join("b")}) {
    EXPECT_EQ(worker->peer->heard<control::UseBucket>().at(0).address, bucket.join.bucket);
  }
}

TEST_F(BucketRelayTest, AWorkerOfTheFirstReleaseIsNeverToldToUseIt) {
  park();
  const Worker& old = join("old");
  run_for(10s);
  EXPECT_THAT(old.peer->heard<control::UseBucket>(), testing::IsEmpty());
  EXPECT_THAT(bucket.peer->heard<control::Send>(), testing::IsEmpty());
  EXPECT_EQ(status().workers.back().cannot_use_bucket, "its release of Sluice knows no buckets");
}

TEST_F(BucketRelayTest, ADownloadAndItsAbortGoToTheReceiver) {
  park();
  const Worker& b = join("b");
  run_for(5s);
  const control::Send send = bucket.peer->heard<control::Send>().at(0);
  say(*bucket.peer, control::Download{send.id, send.receiver, {{object, "segment"}}});
  EXPECT_EQ(b.peer->heard<control::Download>().at(0).objects.at(0).segment, "segment");
  run_for(10s);
  EXPECT_EQ(b.peer->heard<control::Abort>().at(0).send, send.id);
}

TEST_F(BucketRelayTest, AKeyThatItNeverHadCostsItNothing) {
  bucket.answers_syncs = false;
  put(a, "k");
  EXPECT_TRUE(ask(control::Remove{"k"}).is_answered());
  EXPECT_THAT(bucket.peer->heard<control::Tombstone>(), testing::IsEmpty());
}

TEST_F(BucketRelayTest, ARemovalDuringAnUploadLeavesATombstone) {
  EXPECT_TRUE(order_upload().to_bucket);
  ask(control::Cancel{"a"});
  ask(control::Remove{"k"});
  EXPECT_GT(bucket.peer->heard<control::Tombstone>().at(0).floor, object.version);
}

TEST_F(BucketRelayTest, AnOverwriteWaitsUntilTheParkedVersionIsErased) {
  park();
  const Worker& b = join("b");
  bucket.answers_syncs = false;
  const Call begun = ask(control::BeginPut{"k", 1, {}, "b"});
  const std::uint64_t version = begun.answer<control::Placement>().version;
  say(*b.peer, control::Stored{{transfer::Origin::Kind::write, version}, {{"k", version, 1}}});
  const Call ended = ask(*begun.peer, control::EndPut{version, true});
  EXPECT_FALSE(ended.is_answered());
  EXPECT_EQ(bucket.peer->heard<control::Erase>().at(0).objects.at(0).version, object.version);
  EXPECT_THAT(bucket.peer->heard<control::Tombstone>(), testing::IsEmpty());
  say(*bucket.peer, control::Synced{"the store is down"});
  EXPECT_NO_THROW(std::ignore = ended.answer<control::Done>());
}

TEST_F(BucketRelayTest, ARemovalThatIsNotInTheBucketYetSaysSo) {
  park();
  bucket.not_durable_because = "the store is down";
  EXPECT_THAT(ask(control::Remove{"k"}).answer<control::Failure>().text,
              testing::EndsWith("not in the bucket yet: the store is down"));
  EXPECT_THAT(keys(), testing::IsEmpty());
}

TEST(BucketRelay, NewVersionsAreAboveItsTombstones) {
  ServerHost host;
  constexpr std::uint64_t kFloor = std::uint64_t{1} << 52U;
  host.join_bucket(kFloor);
  EXPECT_GT(host.put(host.join("a"), "k").version, kFloor);
}

}  // namespace
}  // namespace sluice::server
