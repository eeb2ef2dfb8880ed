"""The watcher and the core as Python's adapters have them, against the clouds' mocks."""

import json
import select
import time
from contextlib import closing

import pytest
from cloud_mocks import NOTICES, Aws, Azure
from fleet import sluice as run_program

from sluice import _native as native


class Watching:
    def __init__(self, cloud, **settings):
        self.mailbox = native.Mailbox()
        self.unread = []
        settings |= {"notice_source": cloud.source, "metadata_url": cloud.url}
        self.watcher = native.Watcher(settings, self.mailbox)
        self.watcher.start()
        self.close = self.watcher.close

    def next(self, kind):
        while True:
            while self.unread:
                if isinstance(message := self.unread.pop(0), kind):
                    return message
            assert select.select([self.mailbox], [], [], 30)[0], f"no {kind.__name__} came"
            self.unread = self.mailbox.take()


def test_python_has_every_notice_setting_of_the_worker():
    names = [name for name, _, _ in native.notice_settings()]
    assert {"notice_source", "deadline", "acknowledge"} < set(names)
    usage = run_program("worker", "--help").stdout
    for name in names:
        assert f"--{name.replace('_', '-')} " in usage


@pytest.mark.parametrize("source", NOTICES)
def test_every_source_reaches_python(source):
    kind, trigger = NOTICES[source]
    with kind("vm-a") as cloud, closing(Watching(cloud, grace="100s")) as watching:
        assert watching.watcher.machine_id() == "vm-a"
        trigger(cloud, time.time() + 100)
        # A notice without a deadline may come first, to rule out a hold.
        while (notice := watching.next(native.Notice)).time_left is None:
            pass
    assert (notice.source, notice.whole_machine) == (source, True)
    assert notice.time_left == pytest.approx(100, abs=10)


def test_hints_and_blindness_reach_the_status_of_a_python_host():
    core = native.Core({})
    core.step(native.WorkerJoined(1, "a", "vm-a", 1000), 0.0)
    with Aws("vm-a") as cloud, closing(Watching(cloud)) as watching:
        cloud.recommend_rebalance()
        core.step(native.RiskHinted(1, watching.next(native.Risk).at_risk), 0.0)
        cloud.fault = (503,)
        while "503" not in (why := watching.next(native.SourceHealthChanged).why):
            pass
        core.step(native.SourceHealth(1, why), 0.0)
    [worker] = json.loads(core.status_json())["workers"]
    assert (worker["at_risk"], worker["cannot_see_notices"]) == (True, why)


def test_python_acknowledges_azure():
    with Azure("vm-a") as cloud, closing(Watching(cloud, acknowledge="true")) as watching:
        cloud.interrupt(time.time() + 30)
        watching.next(native.Notice)
        watching.watcher.drained("vm-a", ["vm-a"])
        assert cloud.acknowledged == ["event-1"]
