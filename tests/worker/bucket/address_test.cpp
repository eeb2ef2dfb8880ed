#include "worker/store/bucket/address.h"

#include "tests/support/failure.h"
#include "worker/store/bucket/http.h"

namespace sluice::bucket {
namespace {

TEST(BucketAddress, TakesAUrlAsPeopleTypeIt) {
  for (const char* typed : {"s3://b-1/a/b", "S3://b-1/a/b/", " s3://b-1//a///b//\r\n"}) {
    const BucketAddress address = parse_address(typed);
    EXPECT_EQ(address.url, "s3://b-1/a/b");
    EXPECT_EQ(bucket_of(address), "b-1");
    EXPECT_EQ(prefix_of(address), "a/b/");
  }
  EXPECT_EQ(prefix_of(parse_address("s3://b-1/")), "");
}

TEST(BucketAddress, NamesWhatIsWrong) {
  EXPECT_FAILS_WITH(parse_address("bucket/prefix"), "is not like s3://BUCKET/PREFIX");
  EXPECT_FAILS_WITH(parse_address("http://store:9000/bucket"), "goes in AWS_ENDPOINT_URL");
  EXPECT_FAILS_WITH(parse_address("s3:///prefix"), "does not begin with a bucket's name");
  EXPECT_FAILS_WITH(parse_address("s3://store:9000/bucket"), "goes in AWS_ENDPOINT_URL");
  EXPECT_FAILS_WITH(parse_address("s3://bucket/a/../b"), R"(has "." or "..")");
  EXPECT_FAILS_WITH(parse_address("s3://bucket/a\nb"), "not plain text");
}

TEST(BucketAddress, DoesNotRepeatCredentials) {
  for (const char* typed : {"s3://id:secret@bucket/a", "s3://id:se/cret@bucket"}) {
    EXPECT_THAT([&] { std::ignore = parse_address(typed); },
                testing::ThrowsMessage<Error>(testing::Not(testing::HasSubstr("cret"))));
  }
}

TEST(BucketAddress, FollowsTheRulesOfAwsForHosts) {
  EXPECT_EQ(base_url_of({"s3://b/p", "", "eu-west-1"}), "https://b.s3.eu-west-1.amazonaws.com");
  EXPECT_EQ(base_url_of({"s3://a.b", "", "eu-west-1"}), "https://s3.eu-west-1.amazonaws.com/a.b");
  EXPECT_EQ(base_url_of({"s3://b", "", "cn-north-1"}), "https://b.s3.cn-north-1.amazonaws.com.cn");
  EXPECT_EQ(base_url_of({"s3://b/p", "http://store:9000", "any"}), "http://store:9000/b");
}

TEST(PayloadHash, CoversABodyThatTlsDoesNot) {
  const std::string_view text = "abc";
  const transfer::Buffers body{transfer::to_buffer(std::span(text).first(1)),
                               transfer::to_buffer(std::span(text).last(2))};
  EXPECT_EQ(payload_hash({.url = "http://store", .body = body}),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(payload_hash({.url = "https://store", .body = body}), "UNSIGNED-PAYLOAD");
}

}  // namespace
}  // namespace sluice::bucket
