"""Steps that the tests of native fleets share."""

ON_SIGTERM = ("--spot-aware", "--notice-source", "signal", "--grace", "60s")


def park(fleet, name="a"):
    fleet.run("drain", name, "--within", "3s", "--wait")
    assert fleet.processes[name].wait(30) == 0


def kill_all(fleet):
    for process in (fleet.coordinator, *fleet.processes.values()):
        process.kill()
        process.wait()
