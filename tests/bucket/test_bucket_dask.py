"""Dask's workers park in a bucket, and the scheduler keeps their keys without any worker."""

import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from drains.store import BUCKET
from processes import COUNTS_RUNS, SLUICE, Cluster, spot, wait_until

import sluice.dask

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning",
    "ignore::DeprecationWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",
)


@pytest.fixture
def cluster(tmp_path, minio, url):
    env = minio.env | COUNTS_RUNS | {"DASK_DISTRIBUTED__SCHEDULER__VALIDATE": "True"}
    with Cluster(tmp_path, scheduler_flags=(*SLUICE, "--park-url", url), env=env) as started:
        yield started


def lose_all_workers(cluster, grace=8):
    for name in cluster.workers():
        cluster.preempt(name, grace)
    wait_until(lambda: not cluster.workers())


def bucket_of(cluster):
    return next(one for one in sluice.dask.status(cluster.client)["workers"] if one["bucket"])


def test_a_job_outlives_a_minute_without_any_worker(cluster, segments):
    cluster.add("a b c", *spot(10))
    client = cluster.client
    weights = client.scatter(np.arange(500.0))
    array = client.persist(da.random.default_rng(1).random((16_000, 500), chunks=(500, 500)))
    wait_until(lambda: all(block.done() for block in client.futures_of(array)))
    expected = client.compute((array * np.arange(500.0)).sum()).result()

    def slow_sum(block, weights):
        time.sleep(1.5)
        return (block * weights).sum()

    sums = [client.submit(slow_sum, block, weights) for block in client.futures_of(array)]
    total = client.submit(sum, sums)
    wait_until(lambda: any(one.done() for one in sums))
    lose_all_workers(cluster, 10)
    assert not total.done()
    time.sleep(60)
    cluster.add("x y", *spot(10))
    assert total.result(60) == pytest.approx(expected)
    assert cluster.reruns() == 0
    wait_until(lambda: not segments())
    assert client.compute(array.sum()).result() > 0
    assert cluster.reruns() == 0


def test_values_of_every_kind_are_read_with_and_without_a_worker(cluster, segments):
    values = {
        "array": np.random.default_rng(1).random(4_000_000),
        "strided": np.arange(100).reshape(10, 10)[::2, ::3],
        "objects": np.array(["a", None], dtype=object),
        "frame": pd.DataFrame({"x": range(1000), "y": "text"}),
        "bytes": b"b" * 300_000,
        "empty": b"",
        "none": None,
        "nested": {"k": [1, (2, 3)]},
    }
    cluster.add("a", *spot(8))
    futures = cluster.client.scatter({**values, **{f"n{n}": n for n in range(3000)}})

    def check(found):
        for key, value in values.items():
            assert type(found[key]) is type(value)
            assert np.array_equal(found[key], value), key
        assert [found[f"n{n}"] for n in range(3000)] == [*range(3000)]

    lose_all_workers(cluster)
    assert len(segments()) < 30
    check(cluster.client.gather(futures))
    check(cluster.client.gather(futures, direct=True))
    cluster.add("b", *spot(8))
    wait_until(lambda: not segments())
    check(cluster.client.gather(futures))
    write = lambda array: array.__setitem__(0, 1)  # noqa: E731
    cluster.client.submit(write, futures["array"]).result()


def test_a_task_reads_its_parked_input_straight_from_the_bucket(tmp_path, proxy, minio, url):
    with Cluster(tmp_path, env=proxy.env | {"DASK_SLUICE__PARK_URL": url}) as cluster:
        cluster.add("a", *spot(5), env=minio.env)
        data = cluster.client.scatter(np.ones(1_000_000))
        lose_all_workers(cluster, 5)
        total = cluster.client.submit(np.sum, data)
        proxy.fault = lambda request: "503" if "range" in request.headers else None
        cluster.add("b", *spot(5), env=minio.env)
        assert total.result(30) == 1_000_000
        assert not any("-8000" in one.headers.get("range", "") for one in proxy.requests)


def test_a_worker_without_credentials_still_gets_parked_inputs(cluster):
    cluster.add("a", *spot(5))
    data = cluster.client.scatter(np.ones(1000))
    lose_all_workers(cluster, 5)
    cluster.add("b", *spot(5), env={"AWS_ACCESS_KEY_ID": ""})
    assert cluster.client.submit(np.sum, data).result(30) == 1000
    assert (
        "finds no credentials"
        in wait_until(lambda: sluice.dask.doctor(cluster.client)["unprotected"])["b"]
    )


def test_released_keys_and_a_closing_scheduler_leave_nothing(cluster, segments, minio, prefix):
    cluster.add("a", *spot(5))
    first, second = cluster.client.scatter([np.zeros(2_000_000), np.ones(2_000_000)])
    lose_all_workers(cluster, 5)
    assert len(segments()) == 2
    del first
    wait_until(lambda: len(segments()) == 1)
    assert second.result().sum() == 2_000_000
    cluster.client.shutdown()
    cluster.processes["scheduler"].wait(30)
    assert minio.names(f"{prefix}/") == []


def test_a_new_scheduler_deletes_the_keys_of_a_dead_one(cluster, tmp_path, segments, minio, url):
    cluster.add("a", *spot(5))
    data = cluster.client.scatter(b"data")
    lose_all_workers(cluster, 5)
    assert data.done()
    assert segments()
    cluster.kill("scheduler")
    (tmp_path / "new").mkdir()
    with Cluster(tmp_path / "new", env=minio.env) as new:
        new.client.register_plugin(sluice.dask.Plugin(park_url=url))
        wait_until(lambda: not segments())


def test_a_key_that_is_gone_from_the_bucket_is_computed_again(cluster, segments, minio):
    cluster.add("a", *spot(5))
    made = cluster.client.submit(np.ones, 1000)
    wait_until(made.done)
    lose_all_workers(cluster, 5)
    for name in segments():
        minio.s3.delete_object(Bucket=BUCKET, Key=name)
    total = cluster.client.submit(np.sum, made)
    cluster.add("b", *spot(5))
    assert (total.result(30), cluster.reruns()) == (1000, 1)


def test_a_scattered_key_that_is_gone_from_the_bucket_cancels_only_its_dependents(
    cluster, segments, minio
):
    cluster.add("a", *spot(5))
    data = cluster.client.scatter([np.full(2_000_000, n) for n in range(3)])
    lose_all_workers(cluster, 5)
    sums = cluster.client.map(np.sum, data)
    minio.s3.delete_object(Bucket=BUCKET, Key=segments()[0])
    wait_until(lambda: bucket_of(cluster)["objects"] == 2)
    cluster.add("b", *spot(5))
    wait_until(lambda: all(one.done() for one in sums))
    assert sorted(one.status for one in sums) == ["cancelled", "finished", "finished"]
    assert "Traceback" not in cluster.log("scheduler")


def test_a_shuffle_that_no_leaver_can_end_waits_for_new_workers(cluster):
    def partition(number):
        time.sleep(0.8)
        return pd.DataFrame({"key": np.arange(1000) * (number + 1), "one": 1})

    cluster.add("a b", *spot(12))
    frame = dd.from_map(partition, range(30), meta=partition(0).iloc[:0]).shuffle(
        "key", shuffle_method="p2p"
    )
    total = cluster.client.compute(frame.map_partitions(lambda part: part).one.sum())
    wait_until(lambda: "initialized by task" in cluster.log("scheduler"))
    lose_all_workers(cluster, 12)
    cluster.add("x y", *spot(12))
    assert total.result(60) == 30_000
    # Each leaver may cause two, as a task that it has already begins the shuffle once more. The
    # first notice may cause another, while the second worker still stays.
    assert cluster.log("scheduler").count("restarted due to") <= 5


def test_a_spare_copy_outlives_the_death_of_the_only_worker(tmp_path, minio, url):
    with Cluster(tmp_path, env=minio.env | {"DASK_SLUICE__PROTECT": "no-notice"}) as cluster:
        cluster.add("a", *spot(5), "--park-url", url)
        data = cluster.client.scatter(np.ones(1_000_000))
        wait_until(lambda: bucket_of(cluster)["spare_bytes"] > 0)
        time.sleep(3)  # Dask drops needless replicas every 2 s.
        cluster.kill("a")
        wait_until(lambda: not cluster.workers())
        assert data.result().sum() == 1_000_000
        assert "Traceback" not in cluster.log("scheduler")


def test_a_missing_bucket_stops_a_worker_and_a_scheduler(tmp_path, minio):
    with Cluster(tmp_path, env=minio.env) as cluster:
        cluster.start("a", *spot(5), "--park-url", "s3://absent/x")
        cluster.join("a")
        cluster._spawn("other", "scheduler", "--port", "0", *SLUICE, "--park-url", "s3://absent/x")
        for name in ("a", "other"):
            assert cluster.processes[name].wait(60) != 0
            assert "the bucket absent does not exist" in cluster.log(name)
