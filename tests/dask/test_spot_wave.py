"""The wave that plain Dask does not survive, on real processes that die at their deadlines."""

import functools
import tempfile
from pathlib import Path

import pytest
import spot_wave
from processes import Cluster
from spot_wave import ASSUMED, FIRM

pytestmark = pytest.mark.alone

WAVES = [(FIRM, 10), (FIRM, 16), (ASSUMED, 10)]
LEAVER_BYTES = spot_wave.ARRAYS * spot_wave.ARRAY_BYTES / spot_wave.WORKERS
# These are the documented budgets, as shares of the data.
JOINS, SAMPLES = (4 << 20) / LEAVER_BYTES, (8 << 20) / LEAVER_BYTES


def reports_of(cluster):
    events = cluster.client.get_events("sluice")
    return [event for _, event in events if event["action"] == "report"]


@functools.cache
def wave(method, replaced_after):
    """Returns the result and the drains' reports. The tests share each run."""
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        return spot_wave.run(cluster, method, replaced_after), reports_of(cluster)


@pytest.mark.parametrize(("method", "replaced_after"), WAVES)
def test_a_wave_over_every_worker_loses_nothing(method, replaced_after):
    result, reports = wave(method, replaced_after)
    assert (result.lost, result.recomputed) == (0, 0)
    assert result.moved_ratio >= result.values_ratio >= 0.99
    endings = [(report["outcome"], report["deadline_is_firm"]) for report in reports]
    assert endings == [("complete", method == FIRM)] * spot_wave.WORKERS


# In the other waves, a leaver that is short of time rightly uses the workers that are there, so the
# balance depends on this machine's speed. The core's tests check those waves in virtual time.
def test_replacements_that_come_with_time_to_spare_share_the_data():
    assert wave(FIRM, 10)[0].fullest_to_mean <= 1.25


def test_a_firm_deadline_adds_only_the_joins_and_the_samples():
    assert wave(FIRM, 10)[0].moved_ratio <= 1 + JOINS + SAMPLES


def test_an_assumed_deadline_adds_only_copies_that_make_data_safe():
    # As the notices spread, draining at once moves 1.45 on average, and more to uneven holders.
    at_once, to_the_first_replacement, to_the_others = 2, 1, 5 / 6
    most = JOINS + at_once + to_the_first_replacement + to_the_others
    assert wave(ASSUMED, 10)[0].moved_ratio <= most


def test_a_parking_worker_bridges_a_wave_and_hands_everything_back(cluster):
    result = spot_wave.run(cluster, FIRM, None)
    assert (result.lost, result.recomputed) == (0, 0)
    # A slow sample of the parking worker makes leavers relay, and the relay saves that data again.
    saved = sum(report["saved_bytes"] for report in reports_of(cluster))
    to_parking, back = saved / (LEAVER_BYTES * spot_wave.WORKERS), 1
    assert 1.99 <= result.values_ratio <= to_parking + back + SAMPLES
    assert result.fullest_to_mean <= 1.25
    parking = cluster.workers()["parking"]["address"]
    ran = cluster.client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert ran[parking] == 0
