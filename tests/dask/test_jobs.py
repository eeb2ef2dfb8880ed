"""Real jobs give the right answers while their workers are replaced again and again."""

import itertools

import dask
import dask.array as da
import numpy as np
import pytest
from processes import spot, wait_until

pytestmark = pytest.mark.long

GRACE, WAVES = 5, 3


def run_through_waves(cluster, compute, *flags):
    """Starts `compute` anew for each wave, and replaces every worker while it runs."""
    generations = [[f"{letter}{wave}" for letter in "ab"] for wave in range(WAVES + 1)]
    cluster.add(" ".join(generations[0]), *flags, *spot(GRACE))
    results = []
    for wave, (old, new) in enumerate(itertools.pairwise(generations)):
        for name in new:
            cluster.start(name, *flags, *spot(GRACE))
        cluster.wait_for_boot(*new)
        future = compute()
        wait_until(lambda: any(cluster.client.processing().values()))
        for n, (leaver, replacement) in enumerate(zip(old, new, strict=True)):
            # Each wave comes at a different stage of the job.
            cluster.later(0.5 * wave + 0.2 * n, cluster.preempt, leaver, GRACE)
            cluster.later(0.5 * wave + 0.2 * n + 0.7, cluster.join, replacement)
        results.append(future.result(timeout=90))
        wait_until(lambda: cluster.workers().keys() == set(new))  # noqa: B023
        del future
    assert not any(removal["lost-scattered-tasks"] for removal in cluster.removals())
    return results


def slowly(seconds):
    def step(block):
        import time

        time.sleep(seconds)
        return block

    return step


def test_an_array_job(cluster):
    source = np.random.default_rng(0).random((1200, 1200))
    inputs = []

    def compute():
        # The inputs are scattered, so that nothing can be recomputed from scratch.
        if not inputs:
            inputs.extend(cluster.client.scatter(np.split(source, 12)))
        x = da.concatenate([da.from_delayed(part, (100, 1200), float) for part in inputs])
        with dask.config.set({"array.chunk-size": "1MiB"}):  # or the inputs are joined first
            y = x.map_blocks(slowly(0.15), dtype=float).rechunk((1200, 100), method="p2p")
            return cluster.client.compute(
                (y.map_blocks(slowly(0.1), dtype=float) * x.T).sum(axis=0)
            )

    # A new worker would import this on its event loop, and take no data for much of the grace.
    for result in run_through_waves(cluster, compute, "--preload", "dask.array"):
        np.testing.assert_allclose(result, (source * source.T).sum(axis=0))


def test_a_dataframe_merge_with_a_p2p_shuffle(cluster):
    pd, dd = map(pytest.importorskip, ["pandas", "dask.dataframe"])
    rng = np.random.default_rng(0)
    left = pd.DataFrame({"key": rng.integers(0, 5000, 40_000), "x": np.arange(40_000)})
    right = pd.DataFrame({"key": rng.permutation(5000), "y": np.arange(5000)})

    def compute():
        a, b = (
            dd.from_pandas(frame, npartitions=12).map_partitions(slowly(0.08), meta=frame[:0])
            for frame in (left, right)
        )
        with dask.config.set({"dataframe.shuffle.method": "p2p"}):
            merged = a.merge(b, on="key", broadcast=False)
            return cluster.client.compute(merged.map_partitions(slowly(0.08), meta=merged._meta))

    expected = left.merge(right, on="key").sort_values("x", ignore_index=True)
    # Dask's event loop and its merge task would race to import it, which can end a new worker.
    for result in run_through_waves(cluster, compute, "--preload", "dask.dataframe"):
        pd.testing.assert_frame_equal(result.sort_values("x", ignore_index=True), expected)
    assert "initialized by task" in cluster.log("scheduler"), "no P2P shuffle ran"
