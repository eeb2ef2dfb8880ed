"""Every kind of object, on a node that is killed at its deadline, without Sluice and with it."""

import contextlib
import json
import signal
import subprocess
import sys
import time

import pytest
import ray
from metadata_service import MetadataService
from ray_cluster import MIB, Cluster, on, only_on, wait_for
from ray_program import (
    Helper,
    all_is_saved,
    await_all,
    count_runs,
    final_report,
    make,
    payload,
    pinned_bytes,
    report,
    run,
    start,
    unreadable,
    wait_for_file,
)
from web import PageFiles, fetch

import sluice.ray
from sluice import _native
from sluice.ray import _messages, _private

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(400)]

SIZE = 8 * MIB
LEAVER_STORE = 80 * MIB
STAYER_STORE = 200 * MIB
GRACE = 240
# Later releases keep whatever is put on its owner's node.
PUTS_FOR_OTHERS = tuple(map(int, ray.__version__.split(".")[:2])) < (2, 56)


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def stayer(cluster):
    """A node that stays, and whose agent serves one coordinator after another."""
    [node] = cluster.add_workers(1, STAYER_STORE)
    start(cluster, "agent", "--grace", "45s", node=node)
    return node


@pytest.fixture(scope="module")
def elsewhere(stayer):
    return Helper.options(**only_on(stayer)).remote()


@contextlib.contextmanager
def coordinator(cluster, stayer, *flags, **options):
    def is_gone():
        try:
            sluice.ray.status()
        except sluice.Error as error:
            return "Sluice is not running" in str(error)

    process = start(cluster, "", *flags, **options)
    try:
        cluster.await_agents(stayer)
        yield process
        assert process.poll() is None
        process.terminate()
        assert process.wait(60) == 0
    finally:
        process.kill()
        wait_for(is_gone)


def fill(node, elsewhere, log):
    """Makes more objects than the node's store holds, whose owners are on other nodes."""
    actor = Helper.options(**only_on(node)).remote()
    ray.get([actor.touch.remote(), elsewhere.touch.remote()])
    names = [f"task {n}" for n in range(LEAVER_STORE // SIZE)]
    refs = {name: make.options(**on(node)).remote(name, SIZE, log) for name in names}
    refs["once"] = make.options(max_retries=0, **on(node)).remote("once", SIZE, log)
    refs["actor's"] = actor.make.remote("actor's", SIZE)
    [refs["worker's"]] = ray.get(elsewhere.submit.remote(on(node), "worker's", SIZE, log))
    if PUTS_FOR_OTHERS:
        [refs["put"]] = ray.get(actor.put.remote("put", SIZE, _owner=elsewhere))
    await_all(refs.values())
    return refs, actor


def evict_from_stayer(elsewhere):
    """Makes Ray evict every copy that is neither pinned nor primary."""
    ray.get([elsewhere.put.remote("filler", SIZE) for _ in range(STAYER_STORE // SIZE)])


def test_ray_alone_loses_or_recomputes_every_object(cluster, elsewhere, tmp_path):
    [node] = cluster.add_workers(1, LEAVER_STORE)
    refs, _actor = fill(node, elsewhere, tmp_path / "log")
    _private.drain_node(node, deadline := time.time() + 2)
    cluster.kill_at(deadline, node)
    cluster.await_death(node)

    lost = unreadable(refs, SIZE)
    assert lost == {"once", "actor's", "put"} & refs.keys()
    assert {name for name, runs in count_runs(tmp_path / "log").items() if runs > 1} == (
        refs.keys() - lost
    )


def test_sluice_saves_every_object(cluster, stayer, elsewhere, tmp_path):
    [node] = cluster.add_workers(1, LEAVER_STORE)
    cloud = MetadataService("i-1")
    agent = start(cluster, "agent", "--notice-source=aws", "--metadata-url", cloud.url, node=node)
    with contextlib.closing(cloud), coordinator(cluster, stayer, "--hold", "none"):
        refs, actor = fill(node, elsewhere, tmp_path / "log")
        wait_for(lambda: cluster.stats(node).store_stats.spilled_objects_total > 0)
        # The leaver has only a secondary copy of this object.
        refs["driver's"] = ray.put(payload("driver's", SIZE))
        ray.get(actor.touch.remote(refs["driver's"]))
        # Ray may evict this second copy at any time, so it does not make the object safe.
        ray.get(elsewhere.touch.remote(refs["once"]))
        dropped = make.options(**on(node)).remote("dropped", SIZE)
        refs["late"] = wait_for_file.options(**only_on(node)).remote(tmp_path / "go", SIZE)
        await_all([dropped])
        wait_for((tmp_path / "go.reached").exists)
        cluster.await_agents(cluster.head, node)

        status, why = run(cluster, "why", node=node[:8])
        assert (status, why.count("holds object")) == (0, 10)
        assert "runs task ray_program.wait_for_file" in why or "runs task wait_for_file" in why
        assert "hosts actor Helper" in why

        cloud.interrupt(deadline := time.time() + GRACE)
        cluster.kill_at(deadline, node)
        wait_for(lambda: all_is_saved(node))
        assert _private.draining_nodes() == {node: pytest.approx(deadline, abs=5)}

        # The running task keeps the node up, and so the pins in place.
        def pins():
            lines = sluice.ray.why().splitlines()
            return sum(int(line.split()[1]) for line in lines if "pins" in line)

        before = wait_for(lambda: (count := pins()) >= len(refs) - 1 and count)
        del dropped
        wait_for(lambda: pins() < before)
        ray.kill(actor)
        (tmp_path / "go").touch()

        ended = wait_for(lambda: final_report(node))
        assert (ended["outcome"], ended["source"], ended["lost_objects"]) == ("complete", "aws", 0)
        assert ended["saved_bytes"] >= (len(refs) - 2) * SIZE
        assert agent.wait(60) == 0
        cluster.await_death(node)
        wait_for(lambda: pins() == 0 and pinned_bytes(cluster, stayer, cluster.head) == 0)

    evict_from_stayer(elsewhere)
    assert unreadable(refs, SIZE) == set()
    assert set(count_runs(tmp_path / "log").values()) == {1}


def test_what_cannot_be_saved_is_named(cluster, stayer, elsewhere):
    """The notice is Ray's own, the leaver has no agent, and it is killed while it is needed."""
    [node] = cluster.add_workers(1)
    actor = Helper.options(name="counter", **only_on(node)).remote()
    [owned_there] = ray.get(actor.put.remote("owned there", SIZE))
    refs = {"output": actor.make.remote("output", SIZE)}
    await_all(refs.values())

    _private.drain_node(node, deadline := time.time() + GRACE)
    with coordinator(cluster, stayer, "--hold", "none"):
        wait_for(lambda: (report(node) or {}).get("saved_bytes"))
        assert report(node)["source"] == "ray"
        assert report(node)["deadline"] == pytest.approx(deadline, abs=5)
        evict_from_stayer(elsewhere)
        assert pinned_bytes(cluster, stayer, cluster.head) >= SIZE

        draining = start(
            cluster, "drain", node=node, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        assert any("waiting for" in line for line in draining.stderr)
        cluster.kill(node)
        [ended] = json.loads(draining.communicate()[0])
        assert (draining.returncode, ended["outcome"]) == (3, "partial")
        assert ended["lost_objects"] == 2
        assert SIZE <= ended["saved_bytes"] < 2 * SIZE
        assert "an actor's state cannot be moved: actor counter" in ended["lost_because"]
        assert f"which runs on this node: {owned_there.hex()}" in ended["lost_because"]
        assert json.loads(run(cluster, "status")[1])["drains"] == [ended]

    # An agent frees its pins without a coordinator too.
    wait_for(lambda: pinned_bytes(cluster, stayer, cluster.head) == 0)
    evict_from_stayer(elsewhere)
    assert unreadable(refs, SIZE) == set()


def test_a_leaver_whose_objects_are_dropped_in_the_hold_loses_nothing(cluster, stayer):
    """Ray would end the node before Sluice has seen why."""

    def workers():
        return sluice.ray.status()["workers"]

    [node] = cluster.add_workers(1)
    agent = start(cluster, "agent", "--grace", "1h", node=node[:12])
    misnamed = start(cluster, "agent", node="nobody", stderr=subprocess.PIPE)
    assert "sluice: 'nobody' names 0 live nodes" in misnamed.communicate()[1]
    ref = make.options(**on(node)).remote("dropped", SIZE)
    await_all([ref])
    with coordinator(cluster, stayer, "--hold", "latest"):
        cluster.await_agents(node)
        agent.send_signal(signal.SIGTERM)
        wait_for(lambda: node in _private.draining_nodes() and report(node)["copied_early_bytes"])
        del ref
        wait_for(lambda: not any(w["objects"] for w in workers() if w["name"] == node))
        time.sleep(1)

        for name, complaint in {cluster.head: "head node cannot", "nobody": "names 0 live"}.items():
            with pytest.raises(sluice.Error, match=complaint):
                sluice.ray.drain(name)
        if node in _private.live_nodes():
            sluice.ray.drain(node, wait=False)
        ended = wait_for(lambda: final_report(node))
        assert (ended["outcome"], ended["lost_objects"]) == ("complete", 0)


def test_a_drain_goes_on_when_the_core_fails(cluster, stayer):
    def break_core(host):
        with contextlib.suppress(RuntimeError):
            host.core.step(_native.Tick(), 0.0)  # Time must not go back.
        host.post(_native.Tick())

    def with_host(function):
        actor = ray.get_actor(_messages.NAME, _messages.NAMESPACE)
        return ray.get(actor.__ray_call__.remote(lambda actor: function(actor._host)))

    # Ray runs `__ray_call__` on a thread of its own, and a host may be used only on its loop.
    def break_core_soon(host):
        host._loop.call_soon_threadsafe(break_core, host)

    [node] = cluster.add_workers(1)
    start(cluster, "agent", node=node)
    refs = {"once": make.options(max_retries=0, **on(node)).remote("once", SIZE)}
    await_all(refs.values())
    with coordinator(cluster, stayer, "--hold", "latest"):
        cluster.await_agents(node)
        [before] = sluice.ray.drain(node, within="1h", wait=False)
        wait_for(lambda: report(node)["remaining_bytes"])
        with_host(break_core_soon)
        wait_for(lambda: with_host(lambda host: host._failures))

        [ended] = sluice.ray.drain(node)
        assert with_host(lambda host: host._failures) == 1
        assert (ended["id"], ended["outcome"]) == (before["id"], "complete")
        assert ended["saved_bytes"] >= SIZE
        cluster.await_death(node)
        assert stayer not in _private.draining_nodes()
        assert unreadable(refs, SIZE) == set()


def test_the_page_takes_a_token_over_https(cluster, stayer, tmp_path):
    files = PageFiles(tmp_path)
    with pytest.raises(sluice.Error, match="http_cert_file: it needs http_key_file"):
        sluice.ray.enable(spot_aware=False, http="127.0.0.1:0", http_cert_file=files.cert)

    flags = ["--http", "127.0.0.1:0", *(flag.replace(f"{tmp_path}/", "") for flag in files.flags)]
    with coordinator(cluster, stayer, *flags, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        url = next(line for line in process.stderr if "page at" in line).split()[-1]
        assert stayer in files.read(url + "api/status")
        with open("/dev/full", "w") as full:
            words = [sys.executable, "-m", "sluice.ray", "status", "--address", cluster.address]
            result = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith("cannot write to standard output: No space left on device\n")


def test_the_page_shows_the_nodes_to_whoever_has_the_secret(cluster, stayer, tmp_path):
    secret = tmp_path / "secret"
    with pytest.raises(sluice.Error, match=r"secret_file: .*No such file"):
        sluice.ray.enable(spot_aware=False, http="127.0.0.1:0", secret_file=secret)

    secret.write_text("sesame\n")
    flags = ["--http", "127.0.0.1:0", "--secret-file", secret.name]
    with coordinator(cluster, stayer, *flags, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        url = next(line for line in process.stderr if "page at" in line).split()[-1] + "api/status"
        assert fetch(url).status == 401
        shown = json.loads(fetch(url, Authorization="Bearer sesame").text)
    [worker] = [worker for worker in shown["workers"] if worker["name"] == stayer]
    assert worker["if_noticed_now"]["notice_seconds"] == 45
