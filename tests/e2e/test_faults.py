"""Each fault at each stage of a drain, on real processes and shaped links."""

import re
import signal
import time
from contextlib import contextmanager, suppress

import faults
import pytest
from fleet import pause, wait_until

# This is three times what the sample of a hold may copy.
OBJECTS, SIZE = 48, 512 << 10
TOTAL = OBJECTS * SIZE
# The leaver needs about 3 s, and holds for about 3 s. The margin is the time to recover in.
MEGABITS, MARGIN, NOTICE = 48, 14, 21


class Scene:
    """Worker a is to leave, from a host of its own."""

    def __init__(self, network, start_fleet, folder, stage):
        self.network = network
        self.folder = folder
        self.stage = stage
        self.flags = ("--state-dir", folder / "state", "--margin", f"{MARGIN}s", "--insecure")
        self.flags += ("--event-log", folder / "events")
        self.start_fleet = start_fleet
        self.hosts = {}
        self.garblers = []

    def start(self, receivers="bc", env=None, workers_env=None, garbled=False):
        listen = f"{self.network.hub.address}:0"
        self.fleet = self.start_fleet(*self.flags, env=env, listen=listen)
        plain = {"SLUICE_COORDINATOR": self.fleet.address}
        for_workers = plain | (workers_env or {})
        self.fleet.env = for_workers
        self.add("a")
        self.fleet.env = plain
        self.fleet.fill("a", OBJECTS, SIZE)
        # Before it has peers, or a probe from the unshaped link would still be on its way.
        self.hosts["a"].shape(MEGABITS)
        self.fleet.env = for_workers
        for name in receivers:
            self.add(name, garbled=garbled)
        self.fleet.env = plain
        return self.fleet

    def add(self, name, *flags, garbled=False):
        host = self.hosts[name] = self.network.add_host()
        if garbled:
            garbler = faults.Garbler(host)
            self.fleet.callback(garbler.close)
            self.garblers.append(garbler)
            flags += garbler.flags
        self.fleet.add_worker(name, 32, "--insecure", *flags, host=host)

    @contextmanager
    def at_stage(self):
        """Gives the notice, and enters at the moment for the fault."""
        self.fleet.run("drain", "a", "--within", f"{NOTICE}s")
        self.fleet.kill_at("a", time.time() + NOTICE)
        if self.stage == "hold":
            # Either follows the leaver's own answer, or a long wait, so it has heard its notice.
            wait_until(lambda: re.search('"(hold|start)"', (self.folder / "events").read_text()))
            faults.wait_for_journalled_drain(self.folder / "state")
        else:
            wait_until(lambda: self.fleet.drain_of("a")["saved_bytes"])
        coordinator = self.fleet.coordinator
        if self.stage == "commit":
            # Objects arrive in full meanwhile, and their receipts wait.
            pause(coordinator)
            time.sleep(0.6)
        yield
        coordinator.send_signal(signal.SIGCONT)

    def busiest_receiver(self):
        return max("bc", key=lambda name: self.hosts[name].traffic()[1])

    def expect_release(self):
        assert self.fleet.processes["a"].wait(NOTICE + 5) == 0

    def expect_nothing_lost(self):
        faults.wait_for_all_objects(self.fleet)
        assert self.fleet.read_back() == self.fleet.stored
        wait_until(lambda: self.fleet.drain_of("a")["outcome"] == "complete")
        (report,) = self.fleet.status()["drains"]
        assert (report["id"], report["saved_bytes"], report["lost_bytes"]) == (1, TOTAL, 0)


@pytest.fixture(params=["hold", "transfer", "commit"])
def scene(request, network, start_fleet, tmp_path):
    return Scene(network, start_fleet, tmp_path, request.param)


def test_coordinator_killed(scene):
    fleet = scene.start()
    with scene.at_stage():
        fleet.coordinator.kill()
    scene.expect_release()
    faults.restart_coordinator(fleet, *scene.flags)
    scene.expect_nothing_lost()


def test_coordinator_restarted_at_once(scene):
    fleet = scene.start()
    with scene.at_stage():
        faults.restart_coordinator(fleet, *scene.flags)
    scene.expect_release()
    scene.expect_nothing_lost()


def test_receiver_killed(scene):
    fleet = scene.start()
    with scene.at_stage():
        fleet.processes[scene.busiest_receiver()].kill()
    scene.expect_release()
    scene.expect_nothing_lost()


def test_receiver_frozen(scene):
    fleet = scene.start()
    with scene.at_stage():
        receiver = fleet.processes[scene.busiest_receiver()]
        pause(receiver)
    scene.expect_release()
    receiver.send_signal(signal.SIGCONT)
    scene.expect_nothing_lost()


def test_partition_from_the_coordinator(scene):
    scene.start()
    with scene.at_stage():
        cut = faults.partition(scene.hosts["a"], scene.network.hub)
    scene.expect_release()
    cut.lift()
    scene.expect_nothing_lost()


def test_partition_between_peers(scene):
    """The receiver goes on sending heartbeats, and takes no bytes."""
    scene.start()
    with scene.at_stage():
        cut = faults.partition(scene.hosts["a"], scene.hosts[scene.busiest_receiver()])
    scene.expect_release()
    cut.lift()
    scene.expect_nothing_lost()


def test_packet_loss(scene):
    scene.start()
    with scene.at_stage():
        some = "numgen random mod 50 0"
        loss = faults.Filter(scene.hosts["a"], "drop", some, some)
    scene.expect_release()
    loss.lift()
    scene.expect_nothing_lost()


def test_flipped_bytes(scene):
    scene.start(garbled=True)
    with scene.at_stage():
        for garbler in scene.garblers:
            garbler.arm()
    scene.expect_release()
    assert sum(garbler.flips for garbler in scene.garblers) >= 4
    scene.expect_nothing_lost()


def test_wall_clocks_jump_five_minutes_apart(scene):
    behind, ahead = scene.folder / "behind", scene.folder / "ahead"
    clock = faults.false_clock(behind)
    fleet = scene.start(env=clock, workers_env=faults.false_clock(ahead))
    with scene.at_stage():
        behind.write_text("-300")
        ahead.write_text("300")
    scene.expect_release()
    scene.expect_nothing_lost()

    faults.restart_coordinator(fleet, *scene.flags, env=clock)
    fleet.put({"a-0000": b"newer, though its coordinator's clock is behind"})
    faults.wait_for_all_objects(fleet)
    assert fleet.read_back() == fleet.stored


def test_parking_disk_full(scene):
    with faults.small_disk(scene.folder / "disk", "32m") as disk:
        fleet = scene.start(receivers="")
        scene.add("disk", "--park-dir", disk, "--park-size", "32MiB")
        with scene.at_stage(), suppress(OSError):
            (disk / "filler").write_bytes(bytes(32 << 20))
        time.sleep(5)
        fleet.processes["a"].kill()

        report = fleet.wait_for_report("a")
        saved = {key: d for key, d in fleet.stored.items() if key not in report["lost_keys"]}
        assert fleet.read_back(lost=report["lost_keys"]) == saved
        assert report["outcome"] == "partial"
        assert report["saved_bytes"] == len(saved) * SIZE == TOTAL - report["lost_bytes"]
