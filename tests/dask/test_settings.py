"""Settings as users type them, and as Dask's config and YAML rewrite them."""

import types

import click
import dask
import pytest
import yaml
from loop_cluster import on_loop, until

import sluice.dask
from sluice import Policy
from sluice.dask._settings import Settings, configured_policy
from sluice.dask.worker._memory import Memory


def read(monkeypatch, where, name, text):
    if where == "yaml":
        config = yaml.safe_load(f"sluice:\n  {name}: {text}")
    else:
        monkeypatch.setenv(variable := f"DASK_SLUICE__{name.upper().replace('-', '_')}", text)
        config = dask.config.collect_env({variable: text})
    with dask.config.set(config):
        return configured_policy(), Settings.read({})


@pytest.mark.parametrize(
    ("where", "name", "text", "policy", "settings"),
    [
        ("env", "hold", "none", Policy(hold="none"), {}),
        ("env", "hold", "None", Policy(hold="none"), {}),
        ("env", "hold", "off", Policy(hold="none"), {}),
        ("yaml", "hold", "none", Policy(hold="none"), {}),
        ("yaml", "hold", "off", Policy(hold="none"), {}),
        ("yaml", "margin", "off", Policy(margin=0), {}),
        ("env", "margin", "0", Policy(margin=0), {}),
        ("env", "max-bandwidth", "none", None, {}),
        ("yaml", "max_bandwidth", "off", None, {}),
        ("yaml", "early-copy", "null", None, {}),
        ("yaml", "spot-aware", "on", None, {"spot_aware": True}),
        ("env", "spot-aware", "1", None, {"spot_aware": True}),
        ("yaml", "spot-aware", "no", None, {}),
        ("yaml", "grace", "1:30", None, {"notices": {"grace": "90.000000s"}}),
        ("yaml", "notice-file", "off", None, {}),
        ("env", "park-size", "1e9", None, {"park_size": 10**9}),
        ("env", "park-size", "False", None, {}),
        ("env", "machine-id", "4711", None, {"machine_id": "4711"}),
    ],
)
def test_a_rewritten_value_does_what_was_meant(monkeypatch, where, name, text, policy, settings):
    assert read(monkeypatch, where, name, text) == (policy, Settings(**settings))


@pytest.mark.parametrize(
    ("where", "name", "text", "message"),
    [
        ("env", "notice-source", "none", "notice_source: it cannot be none or off"),
        ("yaml", "early-copy", "off", "early_copy: it cannot be none or off"),
        ("yaml", "while-holding", "no", "while_holding: it cannot be none or off"),
        ("yaml", "hold", "on", "hold: .* is not one of"),
        ("yaml", "grace", "yes", "grace: True is no duration"),
        ("yaml", "grace", "off", "grace: it cannot be off"),
        ("yaml", "margin", "yes", "margin: give a duration"),
        ("yaml", "notice-source", "[aws, signal]", "notice_source: .* is no source"),
        ("env", "machine-id", "12e45", "machine_id: .* put it in quotes"),
    ],
)
def test_an_ambiguous_value_is_refused(monkeypatch, where, name, text, message):
    with pytest.raises(sluice.Error, match=message):
        read(monkeypatch, where, name, text)


@on_loop
async def test_another_preloads_flags_are_ignored(c):
    flags = ("--create-cuda-context", "--spot-aware", "--pool", "1GB", "--notice-source=signal")
    await c.add("a", *flags, "--grace", "7s")
    [worker] = (await c.status())["workers"]
    assert (worker["cannot_see_notices"], worker["if_noticed_now"]["notice_seconds"]) == (None, 7)


@pytest.mark.parametrize(
    "flags", [["--spot-awar"], ["--spot_aware"], ["--grace"], ["--hold", "none"]]
)
def test_a_mistyped_flag_keeps_the_worker_from_joining(in_process, flags):
    with pytest.raises(click.UsageError, match=r"--spot-aware|--grace|sluice.hold"):
        sluice.dask.dask_setup.parse_args(click.Context(sluice.dask.dask_setup), [*flags])

    async def scenario(c):
        with pytest.raises(RuntimeError, match="failed to start"):
            await c.add("a", *flags)

    in_process(scenario)


@pytest.mark.parametrize(
    ("off", "limit", "shares"),
    [
        ("", 1000, (0.60, 0.77, 0.90)),
        ("target", 1000, (0.70, 0.77, 0.90)),
        ("target spill", 1000, (0.77, 0.77, 0.90)),
        ("pause", 1000, (0.60, 0.90, 0.90)),
        ("target spill pause", 1000, (0.90, 0.90, 0.90)),
        ("target spill pause terminate", 1000, (0.95, 0.95, 0.95)),
        ("", None, (0.95, 0.95, 0.95)),
    ],
)
def test_a_threshold_that_is_off_limits_nothing(off, limit, shares):
    worker = types.SimpleNamespace(memory_manager=types.SimpleNamespace(memory_limit=limit))
    with dask.config.set({f"distributed.worker.memory.{name}": False for name in off.split()}):
        memory = Memory(worker)
    limits = [size / memory.limit for size in (memory.for_keys, memory.full_at, memory.ceiling)]
    assert limits == pytest.approx(shares, abs=0.002)


def test_a_receiver_that_may_not_spill_keeps_what_it_gets_in_memory(in_process):
    async def scenario(c):
        a, b = await c.add("a b")
        futures = await c.put(a, x=bytes(1 << 20), y=bytes(2 << 20))
        b.plugins["sluice"].receiver._store.memory.spill_at = 0
        assert (await c.drain(a))[0]["outcome"] == "complete"
        assert {future.key for future in futures} == {*b.data.memory}

    in_process(scenario, **{"distributed.worker.memory.max-spill": 0})


@on_loop
async def test_a_worker_that_gets_a_new_agent_during_a_send_leaves_nothing_behind(c):
    a, b = await c.add("a b")
    manager = c.scheduler.extensions["amm"]
    policies, x = {*manager.policies}, await c.put(a, x=1)
    b.plugins["sluice"].receiver.arrive = b.plugins["sluice"].transport._on_batch = lambda _: None
    drain = c.drain(a)
    await until(lambda: c.scheduler_plugin.sends.in_flight)
    await c.client.register_plugin(sluice.dask.Plugin(spot_aware=True, notice_source="signal"))
    await drain
    await until(lambda: manager.policies == policies and not c.scheduler_plugin.sends.in_flight)
    assert c.holders(x) == {"b"}
