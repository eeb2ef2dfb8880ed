"""Programs on Ray's libraries and actors. Each is prepared, and then timed through a notice."""

import contextlib
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import numpy as np
import ray
from ray_cluster import MIB, on, wait_for

import sluice.ray

# It runs the program, and says what was done again or dropped.
Timed = Callable[[], str]
# It takes a folder, the node that will leave, and whether Sluice runs.
Workload = Callable[[Path, str, bool], Timed]


def _note(log: Path, line: object) -> None:
    with log.open("a") as file:
        print(line, file=file)


def _repeats(log: Path) -> int:
    lines = log.read_text().splitlines()
    return len(lines) - len(set(lines))


def data(folder: Path, _leaver: str, _with_sluice: bool) -> Timed:
    """Tasks load 48 blocks of 2 MiB, which are kept, and a pool of actors then scores them."""
    import ray.data

    blocks, log = 48, folder / "log"

    def load(batch: dict[str, Any]) -> dict[str, Any]:
        time.sleep(1)
        _note(log, f"load {batch['id'][0]}")
        return {"id": batch["id"], "x": np.ones((1, MIB // 4))}

    class Score:
        def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
            time.sleep(0.7)
            _note(log, f"score {batch['id'][0]}")
            return {"id": batch["id"]}

    def run() -> str:
        rows = ray.data.range(blocks, override_num_blocks=blocks)
        loaded = rows.map_batches(load, batch_size=None).materialize()
        pool = ray.data.ActorPoolStrategy(size=3)
        scored = loaded.map_batches(Score, batch_size=None, compute=pool, num_cpus=1)
        assert sorted(row["id"] for row in scored.take_all()) == list(range(blocks))
        return f"{_repeats(log)} batches redone"

    ray.data.DataContext.get_current().enable_progress_bars = False
    return run


def parameter_server(folder: Path, leaver: str, with_sluice: bool) -> Timed:
    """Four tasks at a time update 64 MiB of weights, which have a checkpoint every 10 s."""
    steps, checkpoint, log = 400, folder / "checkpoint.npy", folder / "log"

    class Server:
        def __init__(self) -> None:
            self.weights = np.load(checkpoint) if checkpoint.exists() else np.zeros(8 * MIB)
            self.saved_at = time.time()

        def push(self, gradient: Any) -> int:
            self.weights[: len(gradient)] += gradient
            _note(log, self.weights[0])
            if time.time() - self.saved_at > 10:
                np.save(folder / "next.npy", self.weights)
                (folder / "next.npy").replace(checkpoint)
                self.saved_at = time.time()
            return int(self.weights[0])

    @ray.remote(num_cpus=0.5)
    def gradient() -> Any:
        time.sleep(0.3)
        return np.ones(1000)

    remote = ray.remote(max_restarts=-1, max_task_retries=-1, num_cpus=0.5)
    actor_class: Any = remote(sluice.ray.movable(Server) if with_sluice else Server)
    server = actor_class.options(**on(leaver)).remote()
    ray.get(server.__ray_ready__.remote())

    def train(_: int) -> None:
        while ray.get(server.push.remote(ray.get(gradient.remote()))) < steps:
            pass

    def run() -> str:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(train, range(4)))
        return f"{_repeats(log)} updates redone"

    return run


def serve(_folder: Path, _leaver: str, _with_sluice: bool) -> Timed:
    """Two replicas, one on each node, get 20 requests of 0.2 s each second, for 30 s."""
    import asyncio

    import ray.serve

    @ray.serve.deployment(num_replicas=2, max_replicas_per_node=1, max_ongoing_requests=20)
    async def answer() -> str:
        await asyncio.sleep(0.2)
        return "yes"

    def ask() -> float | None:
        began = time.monotonic()
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=30) as reply:
            return time.monotonic() - began if reply.read() == b"yes" else None
        return None

    def run() -> str:
        with ThreadPoolExecutor(200) as pool:
            asked = []
            for _ in range(600):
                asked.append(pool.submit(ask))
                time.sleep(0.05)
        answered = [seconds for one in asked if (seconds := one.result())]
        return f"{len(asked) - len(answered)} requests dropped, the slowest {max(answered):.1f} s"

    url = "http://127.0.0.1:8000"
    ray.serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1"})
    ray.serve.run(cast(Any, answer).bind(), logging_config={"enable_access_log": False})
    return run


def train(folder: Path, _leaver: str, _with_sluice: bool) -> Timed:
    """Two workers take 120 steps of 0.25 s, and write a checkpoint only when they hear a notice."""
    import ray.train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    steps, log, heard = 120, folder / "log", folder / "heard"

    def loop() -> None:
        is_first = ray.train.get_context().get_world_rank() == 0
        for step in range(int(heard.read_text()) if heard.exists() else 0, steps):
            if ray.train.get_preemption_info() and is_first:
                heard.write_text(str(step))
            time.sleep(0.25)
            if is_first:
                _note(log, step)

    failures = ray.train.FailureConfig(max_failures=1)
    trainer = DataParallelTrainer(
        loop,
        scaling_config=ray.train.ScalingConfig(num_workers=2, placement_strategy="SPREAD"),
        run_config=ray.train.RunConfig(storage_path=str(folder), failure_config=failures),
    )
    # The workers take longer to start than the notice takes to come.
    fitting = ThreadPoolExecutor(1).submit(trainer.fit)
    wait_for(lambda: log.exists() or fitting.done())

    def run() -> str:
        fitting.result()
        return (
            f"{_repeats(log)} steps redone, the hook heard {'a' if heard.exists() else 'no'} notice"
        )

    return run


WORKLOADS: dict[str, Workload] = {
    one.__name__: one for one in (data, parameter_server, serve, train)
}
