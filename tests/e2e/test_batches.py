"""`sluice put` and `sluice get` of many small files, while the fleet changes under them."""

import signal

import faults
from fleet import digests, pause, wait_until

FILES = 6000


def make_files(fleet):
    folder = fleet.folder / "files"
    folder.mkdir()
    for index in range(FILES):
        (folder / f"{index:05}").write_bytes(fleet.random.randbytes(index % 3000))
    return folder


def put_until_it_waits(fleet, folder):
    """Returns a `sluice put` that has begun a page for worker a, which is stopped."""
    pause(fleet.processes["a"])
    put = fleet.spawn("put", folder)
    wait_until(lambda: fleet.workers()["a"]["bytes"] > 0)
    return put


def test_batches_go_on_during_a_drain(fleet):
    folder = make_files(fleet)
    for name in "ab":
        fleet.add_worker(name, 64)
    put = put_until_it_waits(fleet, folder)
    fleet.run("drain", "a")
    fleet.processes["a"].send_signal(signal.SIGCONT)
    assert put.wait(60) == 0
    assert fleet.wait_for_report("a")["outcome"] == "complete"

    fleet.add_worker("c", 64)
    fleet.run("drain", "b")
    assert fleet.read_back() == digests(folder)


def test_a_page_whose_worker_dies_is_stored_elsewhere(fleet):
    folder = make_files(fleet)
    for name in "ab":
        fleet.add_worker(name, 64)
    put = put_until_it_waits(fleet, folder)
    fleet.processes["a"].kill()
    assert put.wait(60) == 0
    assert fleet.read_back() == digests(folder)


def test_a_page_outlasts_a_restart_of_the_coordinator(start_fleet, tmp_path):
    journal = ("--state-dir", tmp_path / "state")
    fleet = start_fleet(*journal)
    folder = make_files(fleet)
    fleet.add_worker("a", 64)
    put = put_until_it_waits(fleet, folder)
    faults.restart_coordinator(fleet, *journal)
    fleet.processes["a"].send_signal(signal.SIGCONT)
    assert put.wait(60) == 0
    assert fleet.read_back() == digests(folder)


def test_get_names_each_lost_key_and_writes_the_others(fleet):
    for name in "ab":
        fleet.add_worker(name, 16)
        fleet.fill(name, 2, size=100)
    fleet.processes["a"].kill()
    result = fleet.run("get", "--to", fleet.folder / "out", *fleet.stored, "never", status=1)
    assert result.stderr.count("was lost") == 2
    assert 'no object has the key "never"' in result.stderr
    assert digests(fleet.folder / "out").keys() == {"b-0000", "b-0001"}


def test_put_names_the_file_that_fails_and_counts_the_others(fleet, tmp_path):
    fleet.add_worker("a", 1)
    for name, size in {"1": 10, "2": 2 << 20, "3": 10}.items():
        (tmp_path / name).write_bytes(bytes(size))
    error = fleet.run("put", *(tmp_path / name for name in "123"), status=1).stderr
    assert f"{tmp_path / '2'}: cannot store" in error
    assert "(1 of 3 files stored)" in error
