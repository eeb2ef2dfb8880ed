"""Beside Ray's own autoscaler, whose provider starts nodes on this machine."""

import re
import time

import pytest
from ray.autoscaler.sdk import request_resources
from ray_cluster import MIB, Cluster, only_on, wait_for
from ray_program import (
    MANUAL,
    all_is_saved,
    await_all,
    final_report,
    make,
    unreadable,
    wait_for_file,
)

import sluice.ray
from sluice.ray import _private

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(400)]

SIZE = 8 * MIB
IDLE_TIMEOUT = 2


def enable_from_a_driver_that_exits(cluster):
    example = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)[0]
    assert "enable()" in example
    settings = f"idle_timeout={IDLE_TIMEOUT}, notice_source='signal'"
    example = example.replace("enable()", f"enable({settings})")
    assert cluster.start("-c", example.replace("auto", cluster.address)).wait() == 0


def test_a_leaver_is_replaced_and_idle_nodes_are_scaled_down(tmp_path):
    with Cluster(autoscaled=True) as cluster:
        known = {cluster.head}

        def next_node():
            [node] = wait_for(lambda: _private.live_nodes().keys() - known)
            known.add(node)
            cluster.await_agents(node)
            return node

        request_resources(num_cpus=1)
        enable_from_a_driver_that_exits(cluster)
        with pytest.raises(sluice.Error, match="already runs on this cluster, with other settings"):
            sluice.ray.enable(notice_source="signal")
        first = next_node()
        refs = {"late": wait_for_file.options(**only_on(first)).remote(tmp_path / "go", SIZE)}
        wait_for((tmp_path / "go.reached").exists)
        refs["kept"] = make.options(max_retries=0, **only_on(first)).remote("kept", SIZE)
        await_all([refs["kept"]])
        cluster.await_agents(cluster.head)
        time.sleep(IDLE_TIMEOUT + 1)
        assert sluice.ray.status()["drains"] == []

        # The replacement comes while the leaver holds.
        sluice.ray.drain(first, within="1h", wait=False)
        second = next_node()
        wait_for(lambda: all_is_saved(first))
        request_resources(num_cpus=0)
        (tmp_path / "go").touch()
        replaced = wait_for(lambda: final_report(first))
        assert (replaced["outcome"], [*replaced["sent_to"]]) == ("complete", [second])

        # Without Sluice, Ray would keep the second node for its objects.
        retired = wait_for(lambda: final_report(second))
        assert (retired["outcome"], retired["source"]) == ("complete", "fleet")
        cluster.await_death(first, second)
        assert unreadable(refs, SIZE) == set()

        # An agent does not keep an empty node up.
        request_resources(num_cpus=1)
        third = next_node()
        request_resources(num_cpus=0)
        cluster.await_death(third)
