"""Steps that the tests of native fleets share."""

from fleet import MIB

ON_SIGTERM = ("--spot-aware", "--notice-source", "signal", "--grace", "60s")


def park(fleet, name="a"):
    fleet.run("drain", name, "--within", "3s", "--wait")
    assert fleet.processes[name].wait(30) == 0


def fill_and_park(fleet, count, size=MIB, *, memory):
    """Leaves a fleet without workers, whose objects are all in the bucket."""
    fleet.add_worker("a", memory)
    fleet.fill("a", count, size)
    park(fleet)


def kill_all(fleet):
    for process in (fleet.coordinator, *fleet.processes.values()):
        process.kill()
        process.wait()
