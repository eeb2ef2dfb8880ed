"""The internals of Dask that the adapter leans on. A failure here names the one that changed."""

import dataclasses
import inspect
import os

import numpy as np
import pytest
from distributed import Nanny, Scheduler, SchedulerPlugin, Status, Worker, WorkerPlugin, _signals
from distributed.protocol import serialize_bytelist
from distributed.protocol.utils import unpack_frames
from distributed.shuffle._core import barrier_key, id_from_key
from distributed.shuffle._scheduler_plugin import ShuffleSchedulerPlugin
from distributed.stealing import WorkStealing
from distributed.system_monitor import SystemMonitor
from distributed.worker_state_machine import TaskState, WorkerState
from loop_cluster import LOOPBACK, on_loop

from sluice.dask._parcels import load
from sluice.dask.worker._batches import Packed
from sluice.dask.worker._memory import resident_bytes


@pytest.mark.parametrize(
    ("owner", "method", "parameters"),
    [
        (Scheduler, "handle_worker_status_change", ["status", "worker", "stimulus_id"]),
        (Scheduler, "add_worker", ["comm", "address"]),
        (Scheduler, "adaptive_target", ["target_duration"]),
        (Scheduler, "bulk_schedule_unrunnable_after_adding_worker", ["ws"]),
        (Scheduler, "workers_to_close", ["memory_ratio", "n", "key", "minimum", "target"]),
        (Scheduler, "add_replica", ["ts", "ws"]),
        (Scheduler, "remove_replica", ["ts", "ws"]),
        (Worker, "gather_dep", ["worker", "to_gather", "total_nbytes", "stimulus_id"]),
        (Scheduler, "request_remove_replicas", ["addr", "keys", "stimulus_id"]),
        (Scheduler, "remove_worker", ["address", "stimulus_id", "expected"]),
        (Scheduler, "register_scheduler_plugin", ["plugin", "name", "idempotent"]),
        (Scheduler, "decide_worker_non_rootish", ["ts"]),
        (Scheduler, "valid_workers", ["ts"]),
        (Scheduler, "set_restrictions", ["worker"]),
        (Scheduler, "transitions", ["recommendations", "stimulus_id"]),
        (Scheduler, "worker_send", ["worker", "msg"]),
        (Scheduler, "_get_prefix_duration", ["prefix"]),
        (Scheduler, "_reschedule", ["key"]),
        (Scheduler, "client_desires_keys", ["keys", "client"]),
        (Scheduler, "client_releases_keys", ["keys", "client"]),
        (Scheduler, "restart_workers", ["workers"]),
        (Scheduler, "retire_workers", ["workers"]),
        (ShuffleSchedulerPlugin, "_calculate_worker_for", ["spec"]),
        (ShuffleSchedulerPlugin, "_clean_on_scheduler", ["id", "stimulus_id"]),
        (ShuffleSchedulerPlugin, "_fail_on_workers", ["shuffle", "message"]),
        (ShuffleSchedulerPlugin, "_restart_shuffle", ["id", "scheduler", "stimulus_id"]),
        (ShuffleSchedulerPlugin, "_set_restriction", ["ts", "worker"]),
        (SchedulerPlugin, "valid_workers_downscaling", ["scheduler", "workers"]),
        (WorkStealing, "move_task_request", ["ts", "victim", "thief"]),
        (Worker, "batched_send", ["msg"]),
        (Worker, "plugin_add", ["plugin", "name"]),
        (Nanny, "plugin_add", ["plugin", "name"]),
    ],
)
def test_a_signature(owner, method, parameters):
    actual = list(inspect.signature(getattr(owner, method)).parameters)
    assert actual[1 : 1 + len(parameters)] == parameters


def test_the_cli_sets_its_signal_handler_in_this_module():
    assert "signal.signal(sig, handle_signal)" in inspect.getsource(_signals.wait_for_signals)


def test_close_gracefully_names_itself_in_its_stimulus():
    assert 'stimulus_id=f"worker-close-gracefully-' in inspect.getsource(Worker.close_gracefully)


def test_a_barrier_is_known_by_its_key():
    assert (id_from_key(barrier_key("x")), id_from_key("x")) == ("x", None)


def test_a_released_key_can_be_inserted():
    assert ("released", "memory") in WorkerState._TRANSITIONS_TABLE


def test_a_serialised_value_is_a_prelude_a_header_and_frames():
    _, *frames = serialize_bytelist(np.arange(9), compression=False)
    assert load(frames).tolist() == list(range(9))


def test_dask_takes_the_resident_size_for_that_of_the_process():
    assert resident_bytes() == pytest.approx(SystemMonitor().get_process_memory(), abs=8 << 20)


@on_loop
async def test_the_spill_buffer(c):
    a = await c.add("a")
    a.data["x"] = np.arange(9)
    assert "x" in a.data.fast.d
    assert a.data.fast.total_weight == 72
    a.data.evict()
    files = a.data.slow.data.d
    with open(os.path.join(files.directory, files.filenames["x"]), "rb") as file:
        frames = unpack_frames(file.read())
    a.data.slow["y"] = Packed(frames, 72)
    assert a.data["y"].tolist() == list(range(9))
    a.data.clear()


@on_loop
async def test_a_bulk_insertion_leaves_the_state_that_dasks_own_does(c):
    ours, dasks = await c.add("ours dasks")
    values = {"x": np.arange(9), ("y", 1): "text"}
    store = ours.plugins["sluice"].receiver._store
    assert store._may_insert_in_bulk()
    store.insert(values, "test")
    dasks.update_data(values)

    def picture(worker):
        state = worker.state
        state.validate_state()
        names = [field.name for field in dataclasses.fields(TaskState) if field.name[0] != "_"]
        tasks = {key: [getattr(task, name) for name in names] for key, task in state.tasks.items()}
        return tasks, state.nbytes, state.task_counter.current_count(), worker.data.fast.weights

    assert picture(ours) == picture(dasks)


@on_loop
async def test_a_pending_plugin_that_fails_stops_the_worker_before_it_joins(c):
    class Failing(WorkerPlugin):
        def setup(self, worker):
            raise ValueError

    worker = Worker(c.scheduler.address, **LOOPBACK)
    worker._pending_plugins = (Failing(),)
    with pytest.raises(RuntimeError, match="failed to start"):
        await worker
    assert not c.scheduler.get_events("all")[1:]


@on_loop
async def test_a_plugin_hears_of_a_status_change_before_the_worker_counts_as_running(c):
    ws, seen = c.state(await c.add("a")), []

    class Listener(SchedulerPlugin):
        def log_event(self, topic, msg):
            if topic == ws.address:
                seen.append((msg["action"], msg["status"], ws in c.scheduler.running))

    c.scheduler.handle_worker_status_change(Status.paused, ws, "test")
    c.scheduler.add_plugin(Listener())
    c.scheduler.handle_worker_status_change(Status.running, ws, "test")
    c.scheduler.plugins.popitem()
    assert seen == [("worker-status-change", "running", False)]
