import json
import re
import shlex
import xml.etree.ElementTree as ET

import pytest
from fleet import ROOT, sluice
from manual import example

SCENARIOS = ROOT / "tests" / "scenarios"
GB = 10**9


def simulate(path, status=0):
    outcome = json.loads(sluice("simulate", path, "--json", status=status).stdout)
    outcome["drains"] = {drain["worker"]: drain for drain in outcome["drains"]}
    outcome["held"] = {worker["name"]: worker["bytes"] for worker in outcome["workers"]}
    return outcome


def test_late_replacement():
    outcome = simulate(SCENARIOS / "late_replacement.toml")
    drain = outcome["drains"]["a"]
    assert 15 <= drain["first_byte_at"] <= 37
    assert 29 * GB <= outcome["held"]["stay"] <= 30 * GB
    assert 109 <= drain["finished_at"] <= 117
    assert outcome["totals"]["lost_bytes"] == 0


def test_parking():
    outcome = simulate(SCENARIOS / "parking.toml")
    assert 9.9 * GB <= outcome["held"]["stay"] <= 10 * GB
    assert 20 * GB <= outcome["held"]["disk"] <= 20.1 * GB
    assert 30 * GB <= outcome["totals"]["moved_bytes"] <= 30.3 * GB
    assert outcome["totals"]["lost_bytes"] == 0


def test_relay():
    outcome = simulate(SCENARIOS / "relay.toml")
    assert outcome["drains"]["a"]["sent_to"] == {"b": 10 * GB}
    assert outcome["held"] == {"new": 20 * GB}
    assert {drain["outcome"] for drain in outcome["drains"].values()} == {"complete"}


def test_shared_intake():
    outcome = simulate(SCENARIOS / "shared_intake.toml")
    drains = outcome["drains"].values()
    assert 15 <= min(drain["first_byte_at"] for drain in drains) <= 38.5
    assert max(drain["finished_at"] for drain in drains) <= 110
    assert outcome["held"] == {"stay": 60 * GB}


def test_slow_sender_first():
    outcome = simulate(SCENARIOS / "slow_sender_first.toml")
    assert outcome["drains"]["slow"]["first_byte_at"] < 2
    # What it sent before slow had its notice, or was measured, may stay where it is.
    assert outcome["drains"]["fast"]["sent_to"]["new"] >= 9.5 * GB
    assert outcome["totals"]["lost_bytes"] == 0


def test_staggered_wave():
    outcome = simulate(SCENARIOS / "staggered_wave.toml")
    for name, freed_at in {"a": 60, "b": 70, "c": 80}.items():
        assert freed_at <= outcome["drains"][name]["first_byte_at"] <= freed_at + 5
    assert 30 * GB <= outcome["totals"]["moved_bytes"] <= 30.3 * GB
    assert outcome["held"]["stay"] == 20 * GB
    assert outcome["totals"]["lost_bytes"] == 0


def test_triage():
    outcome = simulate(SCENARIOS / "triage.toml", status=3)
    assert outcome["drains"]["a"]["lost_objects"] == 10
    assert 20 * GB <= outcome["totals"].pop("wire_bytes") <= 22 * GB
    assert outcome["totals"] == {
        "lost_bytes": 10 * GB,
        "lost_irreplaceable_bytes": 0,
        "lost_recompute_seconds": 300,
        "moved_bytes": 20 * GB,
    }


@pytest.mark.parametrize(("firm", "status"), [("", 3), ("firm = true", 3), ("firm = false", 0)])
def test_an_early_death_is_harmless_if_the_deadline_is_not_firm(tmp_path, firm, status):
    worker = '[[worker]]\nmemory = "8GB"\nbandwidth = "1GB/s"\n'
    (tmp_path / "early.toml").write_text(
        f'{worker}name = "b"\n{worker}name = "a"\nobjects = [{{ count = 40, size = "100MB" }}]\n'
        f'notice_at = "0s"\ngrace = "120s"\ndies_at = "15s"\n{firm}'
    )
    outcome = simulate(tmp_path / "early.toml", status)
    assert outcome["drains"]["a"]["deadline_is_firm"] == (status == 3)


def test_the_timeline_and_the_picture_tell_the_story(tmp_path):
    scenario = tmp_path / "odd.toml"
    scenario.write_text((SCENARIOS / "relay.toml").read_text().replace('"b"', '"<b&é>"'))
    text = sluice("simulate", scenario, "--svg", tmp_path / "wave.svg").stdout
    assert "a relays data through <b&é>" in text
    assert re.search(r"Nothing was lost; 30.0 GB moved, with 3[0-2].\d GB on the wire.\n$", text)
    assert "<b&é>" in ET.parse(tmp_path / "wave.svg").getroot().itertext()


def test_the_commands_in_the_manual(tmp_path, monkeypatch):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    monkeypatch.chdir(tmp_path)
    commands = map(shlex.split, example("docs/simulate.md", "sluice simulate").splitlines())
    text, status = (sluice(*command[1:]).stdout for command in commands)
    assert "Nothing was lost" in text
    assert ET.parse(tmp_path / "wave.svg").getroot().tag.endswith("svg")
    named = re.findall(r"`(\w+_(?:bytes|seconds))`", (ROOT / "docs" / "simulate.md").read_text())
    assert json.loads(status)["totals"].keys() == set(named)


def test_the_worked_example_in_the_manual():
    drains = simulate(ROOT / "docs" / "wave.toml")["drains"]
    assert [round(drains[name]["first_byte_at"]) for name in "abc"] == [46, 70, 94]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("bandwidth", "bandwith", ":6: bandwith: unknown key; did you mean"),
        ('grace = "120s"', "", "it needs `grace`"),
        ('"64GB"', '"1GB"', "do not fit"),
        ('"64GB"', '"64Gb"', ":5: memory"),
        ('name = "b"', 'name = "a"', "another worker is named a"),
        ('name = "b"', 'name = "b"\ncount = 1000000', "up to 2000 workers"),
    ],
)
def test_a_bad_scenario_names_its_fault(tmp_path, old, new, message):
    scenario = tmp_path / "bad.toml"
    scenario.write_text((SCENARIOS / "relay.toml").read_text().replace(old, new, 1))
    assert message in sluice("simulate", scenario, status=2).stderr
