"""A host whose core fails an invariant builds a new one."""

import asyncio
import functools
import time

import pytest

import sluice
from sluice import _native as native
from sluice._host import Host

X = ("x", 1, 100, None)


class Fleet:
    """Workers 1 and 2 share a machine, and 3 has its own. Worker 1 holds the only object."""

    def __init__(self, ledger=None):
        self.commands, self.holders, self.rebuilds = [], [1], 0
        self.host = Host(None, self._execute, on_rebuild=self._on_rebuild, ledger=ledger)
        for worker, machine in {1: "shared", 2: "shared", 3: "own"}.items():
            self.tell(native.WorkerJoined(worker, f"w{worker}", machine, 1000))
        self.tell(native.Usage(1, 100, 1))

    def tell(self, *events):
        for event in events:
            self.host.post(event)
        self.host.flush()

    def fail_at(self, event):
        with pytest.raises(RuntimeError):
            self.host.core.step(native.Tick(), 0.0)  # Time must not go back.
        self.tell(event)

    def drains(self):
        return {report["worker"]: report for report in self.host.status()["drains"]}

    async def next(self, kind):
        async with asyncio.timeout(30):
            while not (found := [one for one in self.commands if isinstance(one, kind)]):
                await asyncio.sleep(0.005)
        self.commands.remove(found[0])
        return found[0]

    def _on_rebuild(self):
        self.rebuilds += 1
        self.host.post(native.CopiesReported(self.holders, [X]))

    def _execute(self, command):
        self.commands.append(command)
        if isinstance(command, native.Sync):
            self.host.post(native.CopiesReported(self.holders, [X]))
            self.host.post(native.Synced(command.id, command.worker))
        elif isinstance(command, native.Probe):
            sample = (10**8, 1, 0.04)
            self.host.post(native.Probed(command.id, (0.001, sample, sample)))


def on_loop(scenario):
    @functools.wraps(scenario)
    def test():
        asyncio.run(scenario())

    return test


@on_loop
async def test_a_drain_resumes_and_a_late_answer_matches_no_new_command():
    fleet = Fleet()
    fleet.tell(native.Noticed(1, native.Notice("operator")))
    first = await fleet.next(native.Send)
    before = fleet.drains()["w1"]

    fleet.fail_at(native.Tick())
    second = await fleet.next(native.Send)
    assert (fleet.rebuilds, second.objects) == (1, first.objects)
    assert second.id > first.id
    fleet.holders.append(second.to)
    fleet.tell(native.SendFailed(first.id, "late"), native.CopiesReported(fleet.holders, [X]))

    assert (await fleet.next(native.Release)).worker == 1
    after = fleet.drains()["w1"]
    assert (after["outcome"], after["saved_bytes"]) == ("complete", 100)
    assert (after["id"], after["noticed_at"]) == (before["id"], pytest.approx(before["noticed_at"]))


@on_loop
async def test_workers_holds_and_ended_reports_survive():
    fleet = Fleet()
    fleet.tell(native.WorkerJoined(4, "w4", "", 1000), native.Noticed(4, native.Notice("operator")))
    await fleet.next(native.Release)
    fleet.tell(
        native.Usage(2, 0, 0, tasks=1),
        native.RiskHinted(3),
        native.SourceHealth(3, "it timed out"),
        native.Noticed(1, native.Notice("aws", 600.0, whole_machine=True)),
        native.Noticed(2, native.Notice("operator", 900.0, firm=True)),
    )
    await fleet.next(native.Admit)

    def picture():
        status = fleet.host.status()
        names = ("name", "state", "bytes", "at_risk", "cannot_see_notices")
        return (
            [[worker[name] for name in names] for worker in status["workers"]],
            [(one["id"], one["source"], one["outcome"]) for one in status["drains"]],
            [fleet.host.core.notice_sources(worker) for worker in (1, 2, 3)],
        )

    before, deadline = picture(), fleet.host.deadline(2)
    fleet.fail_at(native.Tick())
    assert picture() == before
    assert before[2] == [["aws"], ["aws", "operator"], []]
    assert fleet.host.deadline(2) == pytest.approx(deadline, abs=0.5)

    fleet.tell(native.NoticeWithdrawn(1, "aws"))
    assert [fleet.drains()[name]["outcome"] for name in ("w1", "w2")] == ["cancelled", "running"]
    assert fleet.drains()["w2"]["deadline_is_firm"]


@on_loop
async def test_a_late_machine_id_survives_with_the_notice_of_that_machine():
    fleet = Fleet()
    fleet.tell(
        native.WorkerJoined(4, "w4", "", 1000),
        native.WorkerJoined(5, "w5", "late", 1000),
        *(native.Usage(worker, 0, 0, tasks=1) for worker in (4, 5)),
        native.Noticed(5, native.Notice("aws", 600.0, whole_machine=True)),
        native.MachineIdentified(4, "late"),
        native.MachineIdentified(4, "another"),
        native.WorkerLost(5),
    )
    fleet.fail_at(native.Tick())
    machines = {worker["name"]: worker["machine"] for worker in fleet.host.status()["workers"]}
    assert (fleet.rebuilds, machines["w4"]) == (1, "late")
    assert fleet.host.core.notice_sources(4) == ["aws"]


@on_loop
async def test_the_event_at_which_the_core_fails_is_not_lost():
    fleet = Fleet()
    fleet.fail_at(native.Noticed(1, native.Notice("aws", 600.0)))
    assert fleet.drains()["w1"]["outcome"] == "running"

    fleet = Fleet()
    fleet.tell(native.Noticed(1, native.Notice("aws", 600.0)))
    fleet.fail_at(native.NoticeWithdrawn(1, "aws"))
    assert fleet.drains()["w1"]["outcome"] == "cancelled"

    fleet = Fleet()
    fleet.tell(native.Noticed(1, native.Notice("aws", 600.0)))
    fleet.fail_at(native.WorkerLost(1))
    assert (fleet.drains()["w1"]["outcome"], fleet.drains()["w1"]["lost_bytes"]) == ("partial", 100)


@on_loop
async def test_the_drain_of_an_idle_machine_resumes():
    options = native.FleetOptions()
    options.max, options.idle_timeout = 10, 0.01
    fleet = Fleet(native.LedgerOptions(options, has_provider=True))
    fleet.tell(native.Adopted("shared"))
    await fleet.next(native.Send)
    before = fleet.drains()["w1"]
    fleet.fail_at(native.Tick())
    after = fleet.drains()["w1"]
    assert (after["id"], after["source"], after["outcome"]) == (before["id"], "fleet", "running")


@on_loop
async def test_a_fault_that_comes_back_is_retried_after_growing_pauses():
    fleet = Fleet()
    fleet.fail_at(native.Tick())
    for rebuilds, pause in enumerate([0.25, 0.5], start=1):
        failed_at = time.monotonic()
        fleet.fail_at(native.Tick())
        with pytest.raises(sluice.Error, match="starting again"):
            fleet.host.status()
        fleet.tell(native.Noticed(rebuilds, native.Notice("aws", 600.0)))
        async with asyncio.timeout(30):
            while fleet.rebuilds == rebuilds:
                await asyncio.sleep(0.005)
        assert time.monotonic() - failed_at >= pause
    assert fleet.drains().keys() == {"w1", "w2"}
