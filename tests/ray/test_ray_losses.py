"""The record of losses, for nodes that die with no notice and no protection."""

import json
import os
from unittest import mock

import pytest
import ray
from ray_cluster import MIB, Cluster, on, only_on, wait_for
from ray_program import Helper, await_all, make

import sluice.ray
from sluice.ray import _messages, _private

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(400)]


def lost_keys():
    return {key for loss in sluice.ray.status()["losses"] for key in loss["lost_keys"]}


def stored_keys():
    pages = json.loads(_private.load("losses") or "{}").get("pages", [])
    return {key for _, _, objects in pages for key, *_ in objects}


def status_or_none():
    try:
        return sluice.ray.status()
    except sluice.Error:
        return None


def test_objects_are_named_until_nothing_refers_to_them_also_after_a_restart():
    # Ray by itself would take 15 s to miss the node.
    with mock.patch.dict(os.environ, {"RAY_health_check_period_ms": "1000"}), Cluster() as cluster:
        sluice.ray.enable(notice_source="signal")
        node, stays = cluster.add_workers(2)
        wait_for(lambda: node in [one["name"] for one in sluice.ray.status()["workers"]])
        refs = [make.options(**on(node), max_retries=0).remote(name, MIB) for name in "ab"]
        recomputed = make.options(**on(node)).remote("c", MIB)
        small = make.options(**on(node), max_retries=0).remote("d", 4096)
        owner = Helper.options(**only_on(stays)).remote()
        refs += ray.get(owner.submit.remote({**on(node), "max_retries": 0}, "e", MIB))
        fetched = make.options(**on(node), max_retries=0).remote("f", MIB)
        actor = Helper.options(**only_on(node)).remote()
        ray.get([fetched, actor.touch.remote()])
        await_all([*refs, recomputed, small])
        cluster.kill(node)

        keys = {*(ref.hex() for ref in refs), f"actor Helper ({actor._actor_id.hex()})"}
        wait_for(lambda: lost_keys() == keys)
        [loss] = sluice.ray.status()["losses"]
        assert (loss["worker"], loss["cause"]) == (node, "it went without notice")
        assert loss["lost_bytes"] == pytest.approx(3 * MIB, rel=0.01)
        assert f"lost: {refs[0].hex()}" in sluice.ray.why(node)

        wait_for(lambda: stored_keys() == keys)
        ray.kill(ray.get_actor(_messages.NAME, _messages.NAMESPACE), no_restart=False)
        assert wait_for(status_or_none)["losses"] == [loss]

        del refs, actor
        wait_for(lambda: not sluice.ray.status()["losses"])
