"""A Worker on an ObjectStore that is written in Python."""

import gc
import os
import threading
import weakref

import numpy as np
import pytest
from dict_store import DictStore
from embedding import PATIENCE, run_python
from fleet import wait_until

import sluice

VALUES = {"text": b"some bytes", "empty": b"", os.fsdecode(b"not \xff UTF-8"): b"\1" * 100_000}


def test_a_drain_fills_the_receivers_own_store(start_worker):
    theirs = DictStore()
    leaver = start_worker("a", store=DictStore(VALUES))
    start_worker("b", store=theirs)
    leaver.drain()
    assert leaver.wait(PATIENCE) == "released"
    assert theirs.values() == VALUES


def test_a_client_and_a_task_reach_the_store(start_worker, client):
    store = DictStore(VALUES)
    worker = start_worker("a", store=store)
    assert client.get_many(VALUES) == [*VALUES.values()]
    client.remove_many(VALUES)
    client.put("put", b"1", recompute=3)
    with worker.try_start() as task:
        task.put("task", b"2")
        task.write("written", 1, lambda view: view.__setitem__(0, ord("3")))
    wait_until(lambda: store.values() == {"put": b"1", "task": b"2", "written": b"3"})
    assert store.objects["put"][0].recompute == 3
    with pytest.raises(sluice.Error):
        worker.read("put")


def test_buffers_are_used_in_place_and_let_go(start_worker):
    class Parts(DictStore):
        def read(self, key):
            if key not in self.objects:
                return None
            info, array = self.objects[key]
            return info, [array[:10], b"", array[10:]]

        def reserve(self, info):
            reserved.append(np.empty(info.size, np.uint8))
            return reserved[-1]

    reserved = []
    ours, theirs = Parts({"x": np.arange(200, dtype=np.uint8)}), Parts()
    leaver = start_worker("a", store=ours)
    start_worker("b", store=theirs)
    leaver.drain()
    assert leaver.wait(PATIENCE) == "released"
    assert theirs.objects["x"][1] is reserved[-1]
    assert theirs.values() == {"x": bytes(range(200))}

    arrays = [weakref.ref(array) for store in (ours, theirs) for _, array in store.objects.values()]
    for holder in (reserved, ours.objects, theirs.objects):
        holder.clear()
    wait_until(lambda: all(array() is None for array in arrays))


def test_a_sound_store_passes_the_check():
    filled, empty = DictStore(VALUES), DictStore()
    sluice.check_store(filled, empty)
    assert filled.objects == empty.objects == {}


INFO = sluice.ObjectInfo("x", 0, 8)


@pytest.mark.parametrize(
    ("method", "result", "words"),
    [
        ("totals", 8, r"expected a tuple \(bytes, objects\), not int"),
        ("totals", (-8, 1), "the total of bytes cannot be -8"),
        ("list", None, "not iterable"),
        ("list", ["x"], "expected a sluice.ObjectInfo, not str"),
        ("list", [INFO._replace(key=("x", 1))], "a key must be a str, not tuple"),
        ("list", [INFO._replace(size=1.5)], "a size cannot be 1.5"),
        ("list", [INFO._replace(recompute="1m")], "recompute, in seconds, cannot be '1m'"),
        ("read", bytes(8), r"a tuple \(ObjectInfo, buffers\), not bytes"),
        ("read", (INFO, "12345678"), "this str is no buffer"),
        ("read", (INFO, np.array([None])), "pointers to Python objects"),
        ("read", (INFO, [b"123", b"45"]), "5 bytes for an object of 8"),
        ("reserve", bytes(8), "read-only"),
        ("reserve", np.array([None]), "pointers to Python objects"),
        ("reserve", bytearray(7), "7 bytes for an object of 8"),
        ("accept", None, "expected True or False, not NoneType"),
    ],
)
def test_a_wrong_result_is_named(method, result, words):
    broken = type("Broken", (DictStore,), {method: lambda *_: result})
    is_receiver = method in ("reserve", "accept")
    filled = (DictStore if is_receiver else broken)({"x": bytes(8)})
    with pytest.raises(sluice.Error, match=f"{method}.*{words}"):
        sluice.check_store(filled, broken() if is_receiver else DictStore())


def test_a_key_that_is_no_str_costs_only_its_own_object(start_worker, client, caplog):
    theirs = DictStore()
    start_worker("a", store=DictStore(VALUES | {("x", 1): b"12345"}))
    start_worker("b", store=theirs)
    [drain] = client.drain("a", within=3)
    report = client.wait_for_drain(drain, PATIENCE)
    assert (report["outcome"], report["lost_objects"], report["lost_bytes"]) == ("partial", 1, 5)
    assert theirs.values() == VALUES
    assert "a key must be a str, not tuple" in caplog.text


def test_the_check_finds_a_broken_rule():
    class DropsAnyVersion(DictStore):
        def drop(self, key, version):
            self.objects.pop(key, None)

    with pytest.raises(sluice.Error, match="drop"):
        sluice.check_store(DropsAnyVersion(VALUES), DropsAnyVersion())


def test_what_is_no_store_is_refused(start_worker):
    class Async(DictStore):
        async def read(self, key):
            pass

    with pytest.raises(TypeError, match=r"must be a sluice\.ObjectStore, not dict"):
        start_worker("a", store={})
    with pytest.raises(TypeError, match="read cannot be async"):
        start_worker("a", store=Async())


@pytest.mark.parametrize("method", ["totals", "list", "read", "reserve", "accept"])
def test_an_exception_is_logged_and_loses_nothing(start_worker, caplog, method):
    failures = [SystemExit("on purpose")]

    def fail_once(self, *arguments):
        if failures:
            raise failures.pop()
        return getattr(DictStore, method)(self, *arguments)

    flaky = type("Flaky", (DictStore,), {method: fail_once})
    leaver, theirs = start_worker("a", store=flaky(VALUES)), flaky()
    start_worker("b", store=theirs)
    leaver.drain()
    assert leaver.wait(PATIENCE) == "released"
    assert theirs.values() == VALUES
    assert f"Flaky.{method} failed\nTraceback" in caplog.text
    assert "in fail_once" in caplog.text


def test_a_method_may_use_its_worker_and_close_it(start_worker, client):
    closed = threading.Event()

    class Closing(DictStore):
        def list(self):
            worker.try_start()
            worker.expect_checkpoint(len(worker.state))
            worker.close()
            closed.set()
            return []

    worker = start_worker("a", store=Closing(VALUES))
    client.drain("a", within=600)
    assert closed.wait(PATIENCE)
    wait_until(lambda: not client.status()["workers"])


def test_a_method_that_waits_for_the_applications_lock_holds_up_no_call(start_worker):
    lock, waits = threading.Lock(), threading.Event()

    class Locking(DictStore):
        def totals(self):
            if lock.locked():
                waits.set()
            with lock:
                return super().totals()

    worker = start_worker("a", store=Locking(VALUES))
    with lock:
        assert waits.wait(PATIENCE)
        worker.try_start().end()
        assert worker.state == "running"
        worker.close()


def test_a_worker_in_a_cycle_is_collected_even_within_a_stores_method(
    start_worker, coordinator, client
):
    class Application(DictStore):
        def __init__(self):
            super().__init__(VALUES)
            self.worker = sluice.Worker(
                "a", "1MiB", coordinator.address, store=self, on_notice=self.on_notice
            )
            self.task = self.worker.try_start()

        def on_notice(self, notice, task):
            pass

    class Collecting(DictStore):
        def totals(self):
            gc.collect()
            return super().totals()

    gc.disable()
    try:
        start_worker("collector", store=Collecting())
        threads = {*threading.enumerate()}
        application = weakref.ref(Application())
        wait_until(lambda: application() is None and len(client.status()["workers"]) == 1)
    finally:
        gc.enable()
    wait_until(lambda: {*threading.enumerate()} <= threads)


@pytest.mark.parametrize("busy_in", ["nothing", "read", "on_notice", "fill", "wait"])
def test_the_interpreter_exits_with_a_worker_still_open(start_worker, coordinator, busy_in):
    program = """
        import sys, threading, time
        import sluice
        from dict_store import DictStore

        address, busy_in = sys.argv[1:]
        is_busy = threading.Event()

        def spin(*_):
            is_busy.set()
            while True:
                time.sleep(0.001)

        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)

        store = None if busy_in == "fill" else DictStore({"x": b"1"})
        on_notice = spin if busy_in == "on_notice" else None
        worker = sluice.Worker("a", "1MiB", address, store=store, on_notice=on_notice)
        if busy_in == "read":
            store.read = spin
        if busy_in in ("read", "on_notice"):
            worker.drain()
        elif busy_in == "fill":
            write = worker.try_start().write
            threading.Thread(target=write, args=("x", 1, spin), daemon=True).start()
        else:
            if busy_in == "wait":
                threading.Thread(target=worker.wait, daemon=True).start()
            is_busy.set()
        is_busy.wait()
        sys.keeps_finalizing = SlowToGo()
        print("done")
    """
    start_worker("b")
    assert run_python(program, coordinator.address, busy_in) == "done\n"


def test_the_exit_of_a_forked_child_leaves_the_parents_fleet_alone():
    program = """
        import os, sys, warnings
        import sluice
        from dict_store import DictStore

        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork with threads
        coordinator = sluice.Coordinator()
        with sluice.Worker("a", "1MiB", coordinator.address, store=DictStore({"x": b"1"})):
            if os.fork() == 0:
                sys.exit()
            print(os.wait()[1], sluice.Client(coordinator.address).get("x"))
    """
    assert run_python(program) == "0 b'1'\n"
