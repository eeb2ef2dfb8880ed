#include <boost/json/parse.hpp>
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "worker/notices/sources/kubernetes/node.h"
#include "worker/notices/sources/kubernetes/pod.h"

namespace sluice::notices::kubernetes {
namespace {

using namespace std::chrono_literals;

// The server says that it is 10:00:00 on 5 March 2001, far from our own clock.
// tests/clusters/kubernetes has a real one.
Object object(const std::string& text) {
  return {boost::json::parse(text), WallTime{983786400s} - wall_now()};
}

// Seconds to the nearest five, "hint" or "none", then whatever else the warning says.
std::string describe(const std::optional<Warning>& warning) {
  if (!warning) return "none";
  if (!warning->deadline) return "hint";
  const double left = to_seconds(*warning->deadline - TimePoint::clock::now());
  return fmt::format("{} s{}{}{}{}{}", 5 * std::lround(left / 5),
                     warning->whole_machine ? "" : ", pod", warning->firm ? ", firm" : "",
                     warning->at_once ? ", at once" : "", warning->lead ? ", lead" : "",
                     warning->if_old == Warning::IfOld::hint ? ", may be over" : "");
}

std::string of_pod(const std::string& text) { return describe(pod_warning(object(text), 15s)); }

std::string of_node(const std::string& text, std::optional<Duration> grace = {}) {
  return describe(node_warning(object(text), grace, 1h));
}

std::string tainted(const char* key) {
  return fmt::format(R"({{"spec": {{"taints": [{{"key": "gpu"}}, {{"key": "{}"}}]}}}})", key);
}

TEST(Pod, HasTheGraceThatItsDeletionWasGranted) {
  EXPECT_EQ(of_pod(R"({"spec": {"terminationGracePeriodSeconds": 120}})"), "none");
  EXPECT_EQ(of_pod(R"({"metadata": {"deletionTimestamp": "2001-03-05T10:01:00Z"},
                       "spec": {"terminationGracePeriodSeconds": 120}})"),
            "60 s, pod");
  Object gone = object("{}");
  gone.is_deleted = true;
  EXPECT_EQ(describe(pod_warning(gone, 15s)), "0 s, pod");
}

TEST(Pod, HasOnlyTheNodesTimeWhenTheKubeletEndsIt) {
  const auto disrupted = [](const char* reason, const char* status, int grace) {
    return of_pod(fmt::format(R"({{"spec": {{"terminationGracePeriodSeconds": {}}}, "status":
        {{"conditions": [{{"type": "DisruptionTarget", "status": "{}", "reason": "{}"}}]}}}})",
                              grace, status, reason));
  };
  EXPECT_EQ(disrupted("TerminationByKubelet", "True", 120), "15 s, pod");
  EXPECT_EQ(disrupted("TerminationByKubelet", "True", 5), "5 s, pod");
  EXPECT_EQ(disrupted("TerminationByKubelet", "False", 120), "none");
  // The deletion that follows has the time, and may never come.
  EXPECT_EQ(disrupted("EvictionByEvictionAPI", "True", 120), "none");
}

TEST(Node, AMarkThatMayBeConsolidationIsAHint) {
  EXPECT_EQ(of_node(R"({"spec": {"unschedulable": false}})"), "none");
  EXPECT_EQ(of_node(R"({"spec": {"unschedulable": true}})"), "hint");
  EXPECT_EQ(of_node(tainted("DeletionCandidateOfClusterAutoscaler")), "none");
  for (const char* key : {"karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler",
                          "aws-node-termination-handler/rebalance-recommendation",
                          "aws-node-termination-handler/scheduled-maintenance"}) {
    EXPECT_EQ(of_node(tainted(key)), "hint") << key;
  }
}

TEST(Node, ATaintOfTerminationIsANoticeForTheMachine) {
  EXPECT_EQ(of_node(tainted("aws-node-termination-handler/spot-itn"), 10min), "120 s");
  for (const char* key : {"aws-node-termination-handler/asg-lifecycle-termination",
                          "cloud.google.com/impending-node-termination"}) {
    EXPECT_EQ(of_node(tainted(key)), "30 s, at once") << key;
    EXPECT_EQ(of_node(tainted(key), 10min), "600 s") << key;
  }
}

TEST(Node, GkeDatesMaintenanceInALabel) {
  EXPECT_EQ(describe(node_warning({boost::json::parse(R"({"metadata": {"labels":
                     {"cloud.google.com/scheduled-maintenance-time": "1804240800"}}})"),
                                   WallTime{1804240800s} - 2h - wall_now()},
                                  {}, 1h)),
            "7200 s, lead");
}

TEST(Node, AksHasAzuresEventInAConditionsMessage) {
  const auto with = [](const char* type, const char* status, const char* message) {
    return of_node(fmt::format(
        R"({{"status": {{"conditions": [{{"type": "{}", "status": "{}", "message": "{}"}}]}}}})",
        type, status, message));
  };
  const char* const preempt = "Preempt Scheduled: Mon, 05 Mar 2001 10:00:25 GMT. For more, see x.y";
  EXPECT_EQ(with("VMEventScheduled", "True", preempt), "25 s, lead");
  EXPECT_EQ(with("PreemptionScheduled", "True", preempt), "25 s, lead");
  EXPECT_EQ(with("VMEventScheduled", "False", preempt), "none");
  EXPECT_EQ(with("Ready", "True", preempt), "none");
  EXPECT_EQ(with("VMEventScheduled", "True", "Freeze Scheduled: Mon, 05 Mar 2001 10:10:00 GMT."),
            "none");
  EXPECT_EQ(with("VMEventScheduled", "True", "Reboot Scheduled: Mon, 05 Mar 2001 10:10:00 GMT."),
            "600 s, lead");
  EXPECT_EQ(with("VMEventScheduled", "True", "Reboot Started: ."), "0 s, lead, may be over");
  EXPECT_EQ(with("PreemptionScheduled", "True", "in other words"), "30 s, at once");
  EXPECT_EQ(with("VMEventScheduled", "True", "in other words"), "hint");
}

TEST(Node, OnlyARecentEventIsAnInterruption) {
  const auto at = [](const char* provider, const char* time) {
    return describe(interruption_warning(
        object(fmt::format(R"({{"spec": {{"providerID": "{}:///x"}}}})", provider)),
        object(
            fmt::format(R"({{"items": [{{"metadata": {{"creationTimestamp": "{}"}}}}]}})", time))));
  };
  EXPECT_EQ(at("aws", "2001-03-05T09:59:50Z"), "110 s");
  EXPECT_EQ(at("azure", "2001-03-05T09:59:50Z"), "20 s");
  EXPECT_EQ(at("aws", "2001-03-05T09:30:00Z"), "none");
}

TEST(Node, HasTheIdAndZoneThatTheMetadataServiceWouldGive) {
  const auto identity = [](const char* provider_id, const char* zone) {
    const Object node = object(fmt::format(
        R"({{"spec": {{"providerID": "{}"}}, "metadata": {{"name": "node-1",
            "annotations": {{"container.googleapis.com/instance_id": "4711"}},
            "labels": {{"topology.kubernetes.io/zone": "{}"}}}}}})",
        provider_id, zone));
    return machine_of(node) + " in " + zone_of(node);
  };
  EXPECT_EQ(identity("aws:///eu-west-1b/i-0abc", "eu-west-1b"), "i-0abc in eu-west-1b");
  EXPECT_EQ(identity("gce://etl/us-central1-a/gke-x", "us-central1-a"), "4711 in us-central1-a");
  EXPECT_EQ(identity("azure:///s/1/virtualMachineScaleSets/aks-vmss/virtualMachines/3", "eastus-2"),
            "aks-vmss_3 in 2");
  EXPECT_EQ(identity("azure:///s/1/virtualMachines/aks-x", "0"), "aks-x in ");
  EXPECT_EQ(identity("cn-hangzhou.i-bp1", "cn-hangzhou-i"), "i-bp1 in cn-hangzhou-i");
  EXPECT_EQ(identity("kind://docker/kind/x", "a"), "node-1 in a");
  EXPECT_EQ(identity("", ""), "node-1 in ");
}

}  // namespace
}  // namespace sluice::notices::kubernetes
