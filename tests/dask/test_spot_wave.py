"""The wave that plain Dask does not survive, on real processes that die at their deadlines."""

import functools
import tempfile
from pathlib import Path

import pytest
import spot_wave
from processes import Cluster
from spot_wave import ASSUMED, FIRM

pytestmark = pytest.mark.alone


def not_yet(reason, *values):
    return pytest.param(*values, marks=pytest.mark.xfail(reason=reason, raises=AssertionError))


@functools.cache
def wave(method, replaced_after):
    """Returns the result and the drains' reports. The tests share each run."""
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        result = spot_wave.run(cluster, method, replaced_after)
        events = cluster.client.get_events("sluice")
    return result, [event for _, event in events if event["action"] == "report"]


@pytest.mark.parametrize(("method", "replaced_after"), [(FIRM, 10), (FIRM, 16), (ASSUMED, 10)])
def test_a_wave_over_every_worker_loses_nothing(method, replaced_after):
    result, reports = wave(method, replaced_after)
    assert (result.lost, result.recomputed) == (0, 0)
    assert result.moved_ratio >= result.values_ratio >= 0.99
    endings = [(report["outcome"], report["deadline_is_firm"]) for report in reports]
    assert endings == [("complete", method == FIRM)] * spot_wave.WORKERS


@pytest.mark.parametrize(
    ("method", "replaced_after"),
    [(FIRM, 10), (FIRM, 16), not_yet("the first replacement gets every early copy", ASSUMED, 10)],
)
def test_the_replacements_share_the_data(method, replaced_after):
    assert wave(method, replaced_after)[0].fullest_to_mean <= 1.25


@pytest.mark.parametrize(
    ("method", "most"),
    [
        not_yet("the joins and the least samples exceed a tenth of so little data", FIRM, 1.1),
        not_yet("early copies are copied again as their holders get notice", ASSUMED, 2.1),
    ],
)
def test_all_bytes_on_the_wire(method, most):
    assert wave(method, 10)[0].moved_ratio <= most


def test_a_parking_worker_bridges_a_wave_and_hands_everything_back(cluster):
    result = spot_wave.run(cluster, FIRM, None)
    assert (result.lost, result.recomputed) == (0, 0)
    samples = spot_wave.WORKERS * (8 << 20) / (spot_wave.ARRAYS * spot_wave.ARRAY_BYTES)
    assert 1.99 <= result.values_ratio <= 2.2 + samples
    assert result.fullest_to_mean <= 1.25
    parking = cluster.workers()["parking"]["address"]
    ran = cluster.client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert ran[parking] == 0
