import json
import re

import pytest
from fleet import MIB, ROOT, digests, sluice

COMMANDS = re.findall(r"^  (\w+)  ", sluice("--help").stdout, re.MULTILINE)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_the_docs_have_every_flag(command):
    text = sluice(command, "--help").stdout
    assert f"  sluice {command}" in text
    docs = (ROOT / "docs" / "cli.md").read_text()
    assert [flag for flag in re.findall(r"--[a-z-]+", text) if flag not in docs] == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("stauts", "did you mean status?"),
        ("worker --name a --memroy 1GB", "did you mean --memory?"),
        ("drain a --wiat", "did you mean --wait?"),
        ("worker --name a", "--memory SIZE is required"),
        ("worker --name --memory 1GB", "--name needs a value"),
        ("worker --name a --memory 10Gb", '--memory: "10Gb" is not a size: Gb may mean bits'),
        ("worker --name a --memory 1GB --grace 5s", "--grace: it needs --spot-aware"),
        ("coordinator --hold lates", "did you mean latest?"),
        ("coordinator --safety-factor 0.5", "at least 1"),
        ("coordinator --listen 127.0.0.1:70000", "port"),
        ("drain", "needs NAME"),
        ("drain a --within -5s", "negative"),
        ("expect 1 2", "unexpected argument 2"),
        ("ls extra", "unexpected argument extra"),
        ("ls --config /no/such.toml", "/no/such.toml: No such file"),
    ],
)
def test_wrong_usage_names_the_cause(words, cause):
    result = sluice(*words.split(), status=2)
    assert cause in result.stderr
    assert result.stdout == ""


def test_a_config_error_gives_file_line_and_the_nearest_name(tmp_path):
    config = tmp_path / "sluice.toml"
    config.write_text('[policy]\nhold = "none"\nmargn = "3s"\n')
    message = sluice("coordinator", "--config", config, status=2).stderr
    assert f"{config}:3: margn: unknown key; did you mean margin?" in message


def test_a_flag_beats_a_variable_which_beats_the_file(fleet, tmp_path):
    config = tmp_path / "sluice.toml"
    config.write_text('[worker]\nname = "file"\nmemory = "1 MB"\nmachine_id = "file"\n')
    fleet.env |= {"SLUICE_NAME": "variable", "SLUICE_MEMORY": "2MB"}
    fleet.spawn("worker", "--config", config, "--name", "flag").stdout.readline()
    worker = fleet.workers()["flag"]
    assert (worker["memory"], worker["machine"]) == (2_000_000, "file")


def test_odd_keys_survive_and_stay_text(fleet):
    fleet.add_worker("a", 8)
    keys = ["[a,b]", "++", "-dash", "two\nlines", "\x1b[31mred", "naïve café"]
    fleet.put({key: key.encode() for key in keys} | {"empty": b""})
    assert fleet.read_back("empty", "--", *keys) == fleet.stored
    listing = json.loads(fleet.run("ls", "--json").stdout)["objects"]
    assert {entry["key"] for entry in listing} == fleet.stored.keys()
    table = fleet.run("ls").stdout
    assert "\x1b" not in table
    assert len(table.splitlines()) == len(fleet.stored)


def test_put_to_a_full_fleet_fails_and_keeps_the_older_version(fleet, tmp_path):
    fleet.add_worker("a", 2)
    fleet.put({"big": b"older"})
    (tmp_path / "big").write_bytes(bytes(3 * MIB))
    message = fleet.run("put", tmp_path / "big", status=1).stderr
    assert "room" in message
    assert "0 of 1 file stored" in message
    assert fleet.read_back() == fleet.stored


def test_get_and_rm_go_on_after_a_missing_key(fleet, tmp_path):
    fleet.add_worker("a", 2)
    fleet.put({"here": b"x"})
    assert "gone" in fleet.run("get", "gone", "here", "--to", tmp_path / "out", status=1).stderr
    assert digests(tmp_path / "out") == fleet.stored
    assert "gone" in fleet.run("rm", "gone", "here", status=1).stderr
    assert fleet.run("ls").stdout == ""


def test_expected_workers_show_as_pending(fleet):
    fleet.run("expect", 3, "--in", "1m30s")
    assert fleet.status()["machines"]["pending"] == 3
    assert "3 more workers expected" in fleet.run("status").stdout
