#include <gtest/gtest.h>

#include "coordinator/core/core.h"
#include "coordinator/core/objects/lost_objects.h"

namespace sluice::core {
namespace {

void lose(Core& core, WorkerId worker, std::vector<ObjectInfo> objects) {
  for (const Event& event :
       {Event{WorkerJoined{worker, std::to_string(worker)}}, Event{WorkerLost{worker}},
        Event{ObjectsLost{worker, std::move(objects)}}}) {
    (void)core.step(event, {});
  }
}

TEST(LossBounds, TheOldestLossesAreMergedAndKeepTheirKeys) {
  Core core({});
  for (WorkerId id = 1; id <= 1005; ++id) lose(core, id, {{"k" + std::to_string(id), 1, 10}});
  (void)core.step(Tick{}, {});
  (void)core.step(NoLongerLost{{"k2"}}, {});
  const std::vector<Loss> losses = core.losses();
  ASSERT_EQ(losses.size(), 1000);
  EXPECT_EQ(losses[0].lost_keys, (std::vector<std::string>{"k1", "k3", "k4", "k5", "k6"}));
  EXPECT_EQ(losses[0].lost_bytes, 50);
  EXPECT_EQ(losses[1].worker, "7");
}

TEST(LossBounds, TheOldestKeysAreForgottenAndStillCounted) {
  Core core({});
  lose(core, 1, {{"old", 1, 10}});
  std::vector<ObjectInfo> objects(LostObjects::kMostKeyBytes / kMaxKeyBytes);
  for (std::size_t i = 0; i < objects.size(); ++i) {
    objects[i] = {fmt::format("{:>{}}", i, kMaxKeyBytes), 1, 1};
  }
  lose(core, 2, objects);
  EXPECT_FALSE(core.is_lost("old"));
  EXPECT_TRUE(core.is_lost(objects.front().key));
  EXPECT_EQ(core.status().losses.at(0).lost_bytes, 10);
}

}  // namespace
}  // namespace sluice::core
