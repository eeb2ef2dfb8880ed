"""The public Worker and its tasks, with Sluice's own store."""

import gc
import queue
import signal
import threading
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from embedding import PATIENCE, interrupted_soon, run_python
from fleet import wait_until

import sluice
from sluice import _native
from sluice._notices import NoticeSettings

MIB = 1 << 20
# A block of this size is unmapped when it is freed, so that a dangling view would crash.
LARGE = 40 * MIB


def test_a_task_keeps_its_worker_until_its_result_is_saved(start_worker, client):
    leaver, stayer = start_worker("a"), start_worker("b")
    with leaver.try_start("1s", "1KiB") as task:
        assert (leaver.state, leaver.notice, task.stop_requested) == ("running", None, False)
        assert not task.wait_for_stop(0.01)
        leaver.drain()
        assert task.wait_for_stop(PATIENCE)
        assert (leaver.state, leaver.try_start(), leaver.wait("100ms")) == ("draining", None, None)
        task.put("result", b"42", recompute="1m")
    assert leaver.wait(PATIENCE) == "released"
    assert stayer.read("result") == b"42"
    assert client.locate("result").info.recompute == 60
    with pytest.raises(sluice.Error, match="the task has ended"):
        task.put("late", b"")


def test_a_result_that_does_not_fit_is_refused(start_worker):
    with start_worker("a", "1KiB").try_start() as task:
        for store in (lambda: task.put("x", bytes(MIB)), lambda: task.write("x", MIB, pytest.fail)):
            with pytest.raises(sluice.Error) as raised:
                store()
            assert raised.value.code == "no_room"
        with pytest.raises(TypeError, match="Python objects"):
            task.put("x", np.array([None]))


def address_of(view):
    return np.frombuffer(view, np.uint8).ctypes.data


def test_a_result_is_written_and_read_in_place(start_worker, client):
    worker = start_worker("a")
    filled_at = []

    def fill(view):
        np.frombuffer(view, np.float64)[:] = np.arange(1000)
        filled_at.append(address_of(view))

    with worker.try_start() as task:
        task.write("x", 8000, fill)
        task.write("empty", 0, len)
    view = worker.read("x")
    assert view.readonly
    assert [address_of(view)] == filled_at
    assert client.get("x") == np.arange(1000.0).tobytes()
    assert (worker.read("empty"), worker.read("absent")) == (b"", None)


def test_a_read_view_outlives_its_object_and_its_worker(coordinator, client):
    with sluice.Worker("a", "64MiB", coordinator.address) as worker:
        client.put("x", b"\7" * LARGE)
        array = np.frombuffer(worker.read("x"), np.uint8)
        client.remove("x")
        wait_until(lambda: worker.read("x") is None)
    worker = None
    gc.collect()
    assert (array == 7).all()


@pytest.mark.parametrize("derive", [lambda view: view, lambda view: view[:], np.asarray])
def test_a_written_view_that_escapes_neither_dangles_nor_changes_the_object(start_worker, derive):
    worker = start_worker("a")
    escaped = []

    def fill(view):
        view[-1] = 1
        escaped.append(derive(view))

    with worker.try_start() as task:
        task.write("x", LARGE, fill)
    escaped[0][-1] = 2
    assert worker.read("x")[-1] == 1
    worker.close()
    assert escaped[0][-1] == 2


def test_a_fill_that_raises_stores_nothing(start_worker, client):
    worker = start_worker("a")

    def fill(view):
        view[-1] = 1
        raise KeyError(view)

    with worker.try_start() as task:
        with pytest.raises(KeyError) as raised:
            task.write("x", LARGE, fill)
        task.put("the room is free again", bytes(LARGE))
    assert raised.value.args[0][-1] == 1
    assert client.locate("x").state == "absent"


def test_a_fill_may_end_its_task_and_close_its_worker(start_worker):
    worker = start_worker("a")
    task = worker.try_start()

    def fill(view):
        task.put("other", b"1")
        task.end()
        worker.close()
        view[-1] = 1

    with pytest.raises(sluice.Error) as raised:
        task.write("x", LARGE, fill)
    assert raised.value.code == "cancelled"


def test_a_checkpoint_is_stored_at_the_notice(start_worker, client):
    notices = []

    def on_notice(notice, task):
        notices.append(notice)
        task.put("checkpoint", b"state")

    leaver = start_worker("a", on_notice=on_notice)
    leaver.expect_checkpoint("1MiB")
    before = time.monotonic()
    client.drain("a", within=600)
    wait_until(lambda: client.locate("checkpoint").state == "stored")
    [notice] = notices
    assert (notice.source, notice.deadline_is_firm, leaver.state) == ("operator", True, "holding")
    assert before + 599 < notice.deadline < time.monotonic() + 601
    assert leaver.notice.source == "operator"

    replacement = start_worker("b")
    assert leaver.wait(PATIENCE) == "released"
    assert replacement.read("checkpoint") == b"state"


def test_an_expected_checkpoint_counts_in_the_forecast(start_worker, client):
    start_worker("a").expect_checkpoint("1MiB")
    wait_until(lambda: client.status()["workers"][0]["if_noticed_now"]["lost_bytes"] == MIB)


def test_the_task_of_a_notice_may_be_handed_to_another_thread(start_worker):
    tasks = queue.Queue()
    leaver = start_worker("a", on_notice=lambda _, task: tasks.put(task))
    leaver.drain()
    with tasks.get(timeout=PATIENCE):
        assert leaver.wait(0.3) is None
    assert leaver.wait(PATIENCE) == "released"


def test_a_withdrawal_follows_its_notice(start_worker, client):
    events = queue.Queue()
    worker = start_worker(
        "a",
        on_notice=lambda notice, _: events.put(notice.source),
        on_withdrawn=lambda: events.put("withdrawn"),
    )
    client.put("x", b"1")
    client.drain("a", within=600)
    assert events.get(timeout=PATIENCE) == "operator"
    client.cancel("a")
    assert events.get(timeout=PATIENCE) == "withdrawn"
    assert (worker.state, worker.notice) == ("running", None)


def test_a_callback_that_raises_is_logged_and_holds_nothing_up(start_worker, caplog):
    worker = start_worker("a", on_notice=lambda notice, task: 1 / 0)
    worker.drain()
    assert worker.wait(PATIENCE) == "released"
    assert "on_notice failed" in caplog.text
    assert "ZeroDivisionError" in caplog.text


def test_a_callback_may_close_its_worker(start_worker, client):
    closed = threading.Event()
    worker = start_worker("a", on_notice=lambda *_: (worker.close(), closed.set()))
    client.drain("a", within=600)
    assert closed.wait(PATIENCE)
    wait_until(lambda: not client.status()["workers"])


def test_closing_ends_the_waits_of_other_threads(start_worker, client):
    waiting, ends = threading.Event(), queue.Queue()

    def on_notice(_, task):
        waiting.set()
        ends.put(task.wait_for_stop(PATIENCE))

    worker = start_worker("a", on_notice=on_notice)
    client.put("x", b"1")
    threading.Thread(target=lambda: ends.put(worker.wait(PATIENCE))).start()
    client.drain("a", within=600)
    assert waiting.wait(PATIENCE)
    worker.close()
    assert {ends.get(timeout=PATIENCE) for _ in range(2)} == {True, "disconnected"}


def test_a_closed_worker_has_left(start_worker):
    worker = start_worker("a")
    task = worker.try_start()
    worker.close()
    worker.drain()
    assert (worker.try_start(), worker.wait()) == (None, "disconnected")
    with pytest.raises(sluice.Error, match="the worker is closed"):
        worker.read("x")
    with pytest.raises(sluice.Error) as raised:
        task.put("x", b"")
    assert raised.value.code == "cancelled"


def test_a_closed_worker_remembers_its_release(start_worker):
    worker = start_worker("a")
    worker.drain()
    assert worker.wait(PATIENCE) == "released"
    worker.close()
    assert worker.wait() == "released"


def test_ctrl_c_ends_a_wait(start_worker):
    worker = start_worker("a")
    with interrupted_soon():
        worker.wait(PATIENCE)
    with worker.try_start() as task, interrupted_soon():
        task.wait_for_stop(PATIENCE)


@pytest.mark.parametrize(("handle_sigterm", "source"), [("", "worker"), ("yes", "signal")])
def test_sigterm_is_a_notice_or_is_left_to_the_application(coordinator, handle_sigterm, source):
    program = """
        import os, signal, sys, threading, sluice

        signal.signal(signal.SIGTERM, lambda *_: worker.drain(within=20))
        with sluice.Worker(
            "a", "1MiB", sys.argv[1], spot_aware=True, notice_source="signal", sigterm_grace=20,
            handle_sigterm=bool(sys.argv[2]), on_notice=lambda notice, _: print(notice.source),
        ) as worker:
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGTERM]).start()
            print(worker.wait())
    """
    assert run_python(program, coordinator.address, handle_sigterm) == f"{source}\nreleased\n"


def test_notice_settings_take_python_values(start_worker, tmp_path):
    notices = queue.Queue()
    start_worker(
        "a",
        spot_aware=True,
        handle_sigterm=False,
        notice_source="signal",
        notice_signal=signal.SIGURG,
        notice_file=tmp_path / "notice",
        deadline=datetime.now(UTC) + timedelta(seconds=600),
        lead=900,
        drain_on_risk=False,
        on_notice=lambda notice, _: notices.put(notice),
    )
    notice = notices.get(timeout=PATIENCE)
    assert notice.deadline_is_firm
    assert notice.deadline - time.monotonic() == pytest.approx(600, abs=PATIENCE)


def test_every_notice_setting_is_typed():
    assert {*NoticeSettings.__annotations__} == {name for name, *_ in _native.notice_settings()}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"memory": "lots"}, "memory: "),
        ({"memory": -1}, "memory: "),
        ({"grace": 5}, "grace: it needs spot_aware"),
        ({"spot_aware": True, "notice_source": "signal", "grace": "soon"}, "grace: "),
        ({"spot_awear": True}, "spot_awear: there is no such setting"),
        ({"name": "taken"}, "taken"),
    ],
)
def test_a_bad_option_is_refused_by_name_and_leaves_no_thread(start_worker, options, words):
    start_worker("taken")
    threads = {*threading.enumerate()}
    with pytest.raises(sluice.Error, match=words):
        start_worker(**{"name": "a"} | options)
    wait_until(lambda: {*threading.enumerate()} <= threads)


def test_the_coordinator_hears_of_lost_tasks():
    lost = queue.Queue()
    fleet = sluice.FleetOptions(requeue_failed=2)
    with (
        sluice.Coordinator(fleet=fleet, on_lost_tasks=lost.put) as coordinator,
        sluice.Worker("a", "1MiB", coordinator.address) as worker,
        worker.try_start() as task,
    ):
        task.put("x", b"the coordinator has heard of the task by now")
        worker.close()
        tasks = lost.get(timeout=PATIENCE)
    assert tasks == sluice.LostTasks("a", count=1, preempted=False, max_requeues=2)
    assert [tasks.should_requeue(earlier) for earlier in (1, 2)] == [True, False]
