import json
import re
import time

from fleet import ROOT, sluice, wait_until
from web import fetch


def read(path):
    whole_lines = path.read_text().split("\n")[:-1]
    return [json.loads(line) for line in whole_lines]


def test_each_decision_is_one_line_with_its_reason_and_idleness_is_none(start_fleet, tmp_path):
    events, log = tmp_path / "events.jsonl", tmp_path / "log.jsonl"
    name = 'a"\\é'
    with log.open("a") as stderr:
        flags = ("--log-format", "json")
        fleet = start_fleet(*flags, "--event-log", events, "--http", "0", stderr=stderr)
        for worker in (name, "b"):
            words = ("worker", "--name", worker, "--memory", "8MiB", *flags)
            fleet.spawn(*words, stderr=stderr).stdout.readline()
    fleet.put({"x": b"payload"}, "--worker", name)
    fleet.run("drain", name, "--within", "2m")
    wait_until(lambda: any(line["kind"] == "hold" for line in read(events)))
    fleet.add_worker("new", 8)
    wait_until(lambda: read(events)[-1]["kind"] == "complete")

    drain = [line for line in read(events) if line.get("drain") == 1]
    assert [line["kind"] for line in drain] == ["notice", "safe", "hold", "start", "complete"]
    assert {line["subject"] for line in drain} == {name}
    assert "7 B have been copied early" in drain[1]["reason"]
    assert drain[2]["reason"] == "it has nothing unsafe"
    assert "new" in drain[3]["reason"]

    def untimed(lines):
        return [line | {"time": None} for line in lines if "kind" in line]

    assert untimed(read(log)) == untimed(read(events))

    time.sleep(1)
    before = log.read_text()
    for _ in range(12):
        fleet.status()
        fetch(fleet.page + "metrics")
        time.sleep(0.5)
    assert log.read_text() == before


def test_an_event_log_that_cannot_be_opened_is_named(tmp_path):
    result = sluice("coordinator", "--listen", "0", "--event-log", tmp_path, status=1)
    assert f"cannot open the event log: Failed opening file {tmp_path}" in result.stderr


def test_the_docs_list_every_kind_of_decision():
    source = "".join(path.read_text() for path in (ROOT / "coordinator").rglob("*.cpp"))
    topics = re.findall(r"(?:note|make_decision)\([^;{]*?(?:\{|topic\()([^,})]*)", source)
    kinds = {kind for topic in topics for kind in re.findall(r'"(\w+)"', topic)}
    section = (ROOT / "docs/operating.md").read_text().partition("| `kind` | Says that")[2]
    rows = section.partition("\n\n")[0].splitlines()[2:]
    assert kinds == {kind for row in rows for kind in re.findall(r"`(\w+)`", row.split("|")[1])}
