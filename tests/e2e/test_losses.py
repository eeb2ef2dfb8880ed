"""What the operator is told of data that is lost."""

import json
import re

from fleet import MIB, digests, wait_until
from web import fetch, metrics


def lost_now(fleet):
    return metrics(fleet.page)["sluice_lost_now_objects"]


def restart(fleet, start_fleet, *flags):
    fleet.coordinator.kill()
    fleet.coordinator.wait()
    return start_fleet(*flags, listen=fleet.address)


def test_a_death_is_told_everywhere_until_its_keys_are_stored_again(network, start_fleet, tmp_path):
    flags = ("--state-dir", tmp_path / "state", "--http", "127.0.0.1:0")
    fleet = start_fleet(*flags)
    a = fleet.add_worker("a", 8)
    fleet.add_worker("b", 8)
    fleet.fill("a", 120, 1000)
    fleet.fill("b", 2)
    keys = [f"a-{index:04}" for index in range(120)]
    a.kill()
    wait_until(lambda: fleet.status()["losses"])
    # A removal is answered only once the journal has it, and so all that came before.
    fleet.run("rm", keys.pop())
    fleet = restart(fleet, start_fleet, *flags)

    got = fleet.run("get", "--to", tmp_path / "out", status=3)
    assert re.findall("missing: (.*)", got.stderr) == keys
    assert sorted(digests(tmp_path / "out")) == ["b-0000", "b-0001"]
    assert fleet.run("ls", "--lost").stdout.split() == keys
    assert re.findall("lost: (.*)", fleet.run("why", "a").stdout) == keys
    assert "a lost 119.0 KB in 119 objects" in fleet.run("status").stdout
    [loss] = json.loads(fetch(fleet.page + "api/losses").text)["losses"]
    assert (sorted(loss["lost_keys"]), loss["cause"]) == (keys, "it went without notice")
    assert lost_now(fleet) == 119

    fleet.put(dict.fromkeys(keys, b"again"))
    assert len(fleet.read_back()) == 121
    wait_until(lambda: lost_now(fleet) == 0)


def test_a_worker_that_dies_with_the_coordinator_is_missed(network, start_fleet, tmp_path):
    (tmp_path / "sluice.toml").write_text('[fleet]\nlease = "4s"\n')
    flags = ("--state-dir", tmp_path / "state", "--config", tmp_path / "sluice.toml")
    fleet = start_fleet(*flags)
    a = fleet.add_worker("doomed", 8)
    fleet.fill("doomed", 1)
    wait_until(lambda: b"doomed" in b"".join(f.read_bytes() for f in tmp_path.glob("state/*")))
    fleet.coordinator.kill()
    a.kill()
    fleet = restart(fleet, start_fleet, *flags)

    got = fleet.run("get", "--to", tmp_path / "out", status=3)
    assert "missing: 1 object with no known key" in got.stderr
    assert fleet.status()["losses"][0]["lost_bytes"] == MIB
    fleet.run("rm", "--lost")
    assert fleet.read_back() == {}


def test_a_leaver_says_what_has_no_room_and_early_copies_are_held_once(start_fleet):
    fleet = start_fleet()
    a = fleet.add_worker("a", 16, "--spot-aware", "--notice-source", "signal", "--grace", "10m")
    fleet.add_worker("b", 4)
    fleet.fill("a", 10)
    a.terminate()
    wait_until(lambda: (fleet.drain_of("a") or {}).get("safe_bytes") == 4 * MIB)
    wait_until(lambda: "a has no room for 6.3 MB" in fleet.run("status").stdout)
    assert "holds 10.5 MB, saved 0 B, lost 0 B" in fleet.run("status").stdout
