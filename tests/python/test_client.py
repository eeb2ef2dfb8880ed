"""The public Client's batches, look-ups and waits."""

import pickle
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from embedding import PATIENCE, interrupted_soon, native_worker
from fleet import pause, wait_until

import sluice


@pytest.fixture
def holder(coordinator):
    with native_worker(coordinator, "a") as process:
        yield process


pytestmark = pytest.mark.usefixtures("holder")


def test_batches_keep_their_order(client):
    items = {f"key/{number}": bytes([number]) * number for number in range(200)}
    client.put_many(items, recompute="2s")
    client.put_many(iter([("key/1", b"first"), ("key/1", np.arange(2, dtype="u1"))]))
    items["key/1"] = b"\0\1"
    assert client.get_many(reversed(items)) == [*reversed(items.values())]
    assert client.locate("key/2").info.recompute == 2
    assert client.remove_many(["key/3", "nothing", "key/4"]) == [True, False, True]
    assert client.get_many([]) == []


def test_a_batch_tells_which_items_have_failed(client):
    with pytest.raises(sluice.BatchError) as raised:
        client.put_many({"small": b"1", "huge": bytes(9 << 20), "last": b"3"})
    assert {index: error.code for index, error in raised.value.failures.items()} == {1: "no_room"}

    with pytest.raises(sluice.BatchError, match="huge") as raised:
        client.get_many(["small", "huge", "last"])
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.code, [*error.failures], error.results) == ("not_found", [1], [b"1", None, b"3"])


@pytest.mark.parametrize(
    ("item", "words"),
    [(("b", np.array([None])), "Python objects"), ((2, b""), "a key"), ("bc", "a pair")],
)
def test_a_batch_with_an_item_of_the_wrong_type_stores_nothing(client, item, words):
    with pytest.raises(TypeError, match=words):
        client.put_many([("a", b"1"), item])
    assert client.list() == []


def test_one_key_is_not_taken_for_a_batch_of_letters(client):
    with pytest.raises(TypeError, match="not one str"):
        client.remove_many("abc")


def test_get_into_fills_the_start_of_a_buffer(client):
    dates = np.arange("2020", "2023", dtype="datetime64[Y]")
    client.put("dates", dates)
    into = np.zeros(4, dates.dtype)
    assert client.get_into("dates", into) == dates.nbytes
    assert (into[:3] == dates).all()
    with pytest.raises(sluice.Error) as raised:
        client.get_into("dates", bytearray(3))
    assert raised.value.code == "no_room"


@pytest.mark.parametrize(
    ("into", "words"),
    [
        (bytes(8), "read-only"),
        (np.zeros((2, 2), order="F"), "not C-contiguous"),
        (np.array([None]), "Python objects"),
    ],
)
def test_get_into_refuses_what_it_cannot_fill(client, into, words):
    client.put("x", bytes(8))
    with pytest.raises(TypeError, match=words):
        client.get_into("x", into)


def test_a_prefix_is_listed_in_pages(client):
    client.put_many(dict.fromkeys(["a", "b/1", "b/2", "b/3", "c"], b""))
    assert [listed.key for listed in client.list("b/", limit=2)] == ["b/1", "b/2"]
    assert [listed.key for listed in client.list("b/", after="b/2", limit=2)] == ["b/3"]


def test_a_lost_key_differs_from_one_that_never_existed(client, holder):
    client.put("x", b"123")
    state, info, workers = client.locate("x")
    assert (state, info.key, info.size, workers) == ("stored", "x", 3, ["a"])
    holder.kill()
    wait_until(lambda: client.locate("x") == ("lost", None, []))
    assert client.locate("y") == ("absent", None, [])
    for key, is_lost in (("x", True), ("y", False)):
        with pytest.raises(sluice.Error) as raised:
            client.get(key)
        assert (raised.value.code, raised.value.is_lost) == ("not_found", is_lost)


def test_a_drain_is_awaited(coordinator, client):
    client.put("x", b"123")
    [drain] = client.drain("a")
    assert client.wait_for_drain(drain, timeout="100ms")["outcome"] == "running"
    with interrupted_soon():
        client.wait_for_drain(drain, PATIENCE)
    with native_worker(coordinator, "b"):
        assert client.wait_for_drain(drain)["sent_to"] == {"b": 3}


def test_a_wait_for_a_drain_outlasts_a_restart(tmp_path):
    with (
        sluice.Coordinator(state_dir=tmp_path) as first,
        sluice.Client(first.address) as client,
        native_worker(first, "a"),
        ThreadPoolExecutor() as threads,
    ):
        client.put("x", b"123")
        [drain] = client.drain("a")
        first.close()
        with pytest.raises(sluice.Error) as raised:
            client.wait_for_drain(drain, timeout=0.2)
        assert raised.value.code == "unreachable"

        report = threads.submit(client.wait_for_drain, drain, PATIENCE)
        assert not wait([report], timeout=0.3).done
        with (
            sluice.Coordinator(first.address, state_dir=tmp_path) as second,
            native_worker(second, "b"),
        ):
            assert report.result()["outcome"] == "complete"


def test_a_wait_follows_its_worker_when_a_new_coordinator_reuses_the_id(
    coordinator, client, holder
):
    client.put("x", b"123")
    [drain] = client.drain("a")
    with ThreadPoolExecutor() as threads:
        report = threads.submit(client.wait_for_drain, drain, PATIENCE)
        assert not wait([report], timeout=0.5).done
        pause(holder)
        address = coordinator.address
        coordinator.close()
        with sluice.Coordinator(address) as second, sluice.Client(address) as other:
            try:
                with native_worker(second, "empty"):
                    assert other.drain("empty") == [drain]
                    assert other.wait_for_drain(drain)["worker"] == "empty"
                assert not wait([report], timeout=0.3).done
            finally:
                holder.send_signal(signal.SIGCONT)
            with native_worker(second, "b"):
                assert report.result()["sent_to"] == {"b": 3}


def test_a_timeout_bounds_a_call(client, holder):
    client.put("x", b"123")
    pause(holder)
    client.set_timeout("200ms")
    with pytest.raises(sluice.Error) as raised:
        client.get("x")
    assert raised.value.code == "timed_out"


def test_a_timeout_bounds_connecting():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(sluice.Error) as raised:
        sluice.Client(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.2)
    assert raised.value.code == "timed_out"


def test_a_forked_child_cannot_use_the_client_and_exits_cleanly():
    program = """
import os, sys, sluice
coordinator = sluice.Coordinator()
client = sluice.Client(coordinator.address)
if (child := os.fork()) == 0:
    try:
        client.status()
    except sluice.Error as error:
        print(error)
    sys.exit(7)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), client.status()["workers"])
"""
    words = [sys.executable, "-W", "ignore", "-c", program]
    said = subprocess.check_output(words, text=True, timeout=30)
    assert said == "a forked child needs a client of its own\n7 []\n"
