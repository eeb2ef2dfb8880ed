"""The private extension, as the adapters use it."""

import ast
import asyncio
import json
import select
import subprocess
import sys
from pathlib import Path

import pytest

import sluice
from sluice import _native as native
from sluice._host import Host

LOOPBACK = ("127.0.0.1", 0)


def receive(mailbox, kind, count=1):
    found = []
    while len(found) < count:
        assert select.select([mailbox], [], [], 30)[0], f"no {kind.__name__} came"
        found += [message for message in mailbox.take() if isinstance(message, kind)]
    return found


class Peer:
    def __init__(self, secret="", room=1 << 30, encrypt=True):
        self.mailbox = native.Mailbox()
        self.engine = native.Engine(self.mailbox, LOOPBACK, secret, encrypt)
        self.engine.set_room(room)

    def send(self, to, *batches):
        self.engine.send(7, to.engine.endpoint, list(batches))
        return receive(self.mailbox, native.Sent)[0].error


def test_the_stub_names_what_the_extension_has():
    stub = ast.parse(Path(sluice.__file__).with_name("_native.pyi").read_text())
    declared = {
        node.name: {
            member.name if isinstance(member, ast.FunctionDef) else member.target.id
            for member in node.body
            if isinstance(member, ast.FunctionDef | ast.AnnAssign)
        }
        for node in stub.body
        if isinstance(node, ast.ClassDef) and not node.bases
    }
    bound = {name: set(vars(kind)) for name, kind in vars(native).items() if name in declared}

    def public(classes):
        return {name: {m for m in members if m[0] != "_"} for name, members in classes.items()}

    assert public(declared) == public(bound)


def test_a_hosted_core_drains_a_worker():
    async def drain():
        released = asyncio.Event()
        objects, holders = [("x", 1, 100, None)], [1]

        def execute(command):
            match command:
                case native.Sync():
                    host.post(native.CopiesReported(holders, objects))
                    host.post(native.Synced(command.id, command.worker))
                case native.Send():
                    holders.append(command.to)
                    host.post(native.CopiesReported(holders, objects))
                case native.Release():
                    released.set()

        host = Host(None, execute)
        host.post(native.WorkerJoined(1, "a", "", 1000))
        host.post(native.WorkerJoined(2, "b", "", 1000))
        host.post(native.Noticed(1, native.Notice("operator")))
        await asyncio.wait_for(released.wait(), 30)
        return host.status()["drains"]

    [report] = asyncio.run(drain())
    assert (report["outcome"], report["sent_to"]) == ("complete", {"b": 100})


def test_a_workers_spill_disk_reaches_the_core():
    core = native.Core({})
    core.step(native.WorkerJoined(1, "a", "", 1000), 0.0)
    core.step(native.WorkerJoined(2, "b", "", 10, spill=1000), 0.0)
    commands, _ = core.step(native.Noticed(1, native.Notice("operator")), 0.0)
    [request] = [command for command in commands if isinstance(command, native.Sync)]
    core.step(native.CopiesReported([1], [("x", 1, 100, None)]), 0.0)
    commands, _ = core.step(native.Synced(request.id, 1), 0.0)
    for tenths in range(10):
        commands += core.step(native.Tick(), tenths / 10)[0]
    assert [command.to for command in commands if isinstance(command, native.Send)] == [2]


def test_the_core_refuses_what_is_no_event():
    core = native.Core({})
    with pytest.raises(TypeError, match="not an event"):
        core.step(native.Notice("signal"), 0.0)
    assert json.loads(core.status_json())["workers"] == []


@pytest.mark.parametrize(("secret", "encrypt"), [("", True), ("shared", True), ("shared", False)])
def test_buffers_arrive_whole_and_writable(secret, encrypt):
    sender, receiver = Peer(secret, encrypt=encrypt), Peer(secret, encrypt=encrypt)
    large = bytes(range(256)) * 40_000
    assert sender.send(receiver, [b"ab", b"", memoryview(b"cd")], [large]) is None
    arrived = sorted(map(memoryview, receive(receiver.mailbox, native.Arrived, 2)), key=len)
    assert [bytes(view) for view in arrived] == [b"abcd", large]
    assert not arrived[0].readonly


def test_a_buffer_is_borrowed_only_while_it_is_sent():
    sender, receiver = Peer(), Peer()
    buffer = bytearray(1 << 20)
    sender.engine.send(1, receiver.engine.endpoint, [[buffer]])
    with pytest.raises(BufferError):
        buffer.clear()
    sender.engine.close()
    sender.mailbox.take()
    buffer.clear()


def test_a_receiver_takes_no_more_than_its_room():
    assert Peer().send(Peer(room=10), [bytes(11)]).code == "no_room"


@pytest.mark.parametrize("encrypt", [True, False])
@pytest.mark.parametrize("secret", ["another", ""])
def test_a_peer_without_the_secret_is_refused(secret, encrypt):
    sender, receiver = Peer(secret, encrypt=encrypt), Peer("shared", encrypt=encrypt)
    assert sender.send(receiver, [b"x"]).code == "protocol"


def test_a_port_that_encrypts_takes_nothing_in_the_clear():
    assert Peer("shared", encrypt=False).send(Peer("shared"), [b"x"]).code == "protocol"


def test_a_probe_measures_the_path():
    sender, receiver = Peer(), Peer()
    sender.engine.probe(3, receiver.engine.endpoint, 0.02, 1 << 20)
    [probed] = receive(sender.mailbox, native.Probed)
    _, (size, _, seconds), _ = probed.result
    assert probed.id == 3
    assert size / seconds > 0


def test_sigterm_is_a_notice_and_busy_threads_do_not_hold_up_the_exit():
    program = """
import os, select, signal
import sluice
from sluice import _native as native
mailbox = native.Mailbox()
watcher = native.Watcher({"notice_source": "signal", "grace": "20s"}, mailbox)
watcher.start()
os.kill(os.getpid(), signal.SIGTERM)
notices = []
while not notices:
    select.select([mailbox], [], [])
    notices = [m for m in mailbox.take() if isinstance(m, native.Notice)]
print(notices[0].source, 10 < notices[0].time_left <= 20)
a, b = (native.Engine(mailbox, ("127.0.0.1", 0), "") for _ in "ab")
b.set_room(1 << 30)
a.send(1, b.endpoint, [[bytes(1 << 24)]] * 8)
coordinator = sluice.Coordinator()
"""
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "signal True\n", "")


def test_a_bad_notice_setting_is_named():
    with pytest.raises(sluice.Error, match="grace"):
        native.Watcher({"notice_source": "signal", "grace": "soon"}, native.Mailbox())
