"""The wave that plain Dask does not survive, on real processes that die at their deadlines."""

import pytest
import spot_wave

pytestmark = pytest.mark.alone


@pytest.mark.parametrize("replaced_after", [10, 16])
def test_a_wave_over_every_worker_loses_nothing(cluster, replaced_after):
    result = spot_wave.run(cluster, "sluice", replaced_after)
    assert (result.lost, result.recomputed) == (0, 0)
    assert 0.99 <= result.moved_ratio <= 1.1
    assert result.fullest_to_mean <= 1.25
    reports = [e for _, e in cluster.client.get_events("sluice") if e["action"] == "report"]
    assert [report["outcome"] for report in reports] == ["complete"] * spot_wave.WORKERS


def test_a_parking_worker_bridges_a_wave_and_hands_everything_back(cluster):
    result = spot_wave.run(cluster, "sluice", None)
    assert (result.lost, result.recomputed) == (0, 0)
    assert 1.99 <= result.moved_ratio <= 2.2
    assert result.fullest_to_mean <= 1.25
    parking = cluster.workers()["parking"]["address"]
    ran = cluster.client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert ran[parking] == 0
