"""A survey reads the objects on other nodes as seldom as it can."""

from unittest import mock

import pytest
import ray
from ray_cluster import MIB, Cluster, on, wait_for
from ray_program import await_all, make

from sluice.ray import _private
from sluice.ray.head import _snapshot
from sluice.ray.head._survey import Survey

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(400)]


def test_only_new_work_on_the_node_has_the_others_objects_listed_again():
    survey = Survey()

    def take(nodes):
        """Returns the objects that were found and that were located, and whether it listed."""
        with (
            mock.patch.object(_private, "locate", wraps=_private.locate) as locate,
            mock.patch.object(_private, "node_stats", wraps=_private.node_stats) as stats,
        ):
            snapshot = _snapshot.take(
                lambda one: survey.add_objects(
                    one, nodes, ignored=(), must_list=True, must_locate=True
                )
            )
        located = {key for call in locate.call_args_list for key in call.args[1]}
        return set(snapshot.objects), located, any(call.args[1] for call in stats.call_args_list)

    with Cluster() as cluster:
        [node] = cluster.add_workers(1)
        elsewhere = [ray.put(n) for n in range(100)]
        first = make.options(**on(node)).remote("first", MIB)
        await_all([first])
        wait_for(lambda: cluster.stats(node).core_workers_stats[0].num_running_tasks == 0)
        take([])

        found, located, listed = take([node])
        assert (found, listed) == ({first.hex()}, True)
        assert located >= {ref.hex() for ref in elsewhere}
        assert take([node]) == ({first.hex()}, {first.hex()}, False)

        second = make.options(**on(node)).remote("second", MIB)
        await_all([second])
        found, located, listed = take([node])
        assert (found, listed) == ({first.hex(), second.hex()}, True)
        assert located.isdisjoint(ref.hex() for ref in elsewhere)
