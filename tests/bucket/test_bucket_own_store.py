"""An application's own store parks in a bucket, and gets its objects back."""

import sys
from pathlib import Path

from fleet import wait_until

import sluice

sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))

from dict_store import DictStore


def test_keys_of_one_version_come_back_even_after_a_removal(start_fleet, minio, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    fleet = start_fleet()
    written = {f"k{n}": bytes([n]) * 1000 for n in range(100)}
    old, new = DictStore(), DictStore()
    with (
        sluice.Client(fleet.address) as client,
        sluice.Worker("old", "1GiB", fleet.address, store=old) as leaver,
    ):
        assert not client.remove("k0")
        for key, value in written.items():
            old.add(key, value)
        [drain] = client.drain("old", within="5s")
        assert leaver.wait(30) == "released"
        assert client.report(drain)["sent_to"] == {"bucket": 100_000}
        assert client.get_many(written) == [*written.values()]
        with sluice.Worker("new", "1GiB", fleet.address, store=new):
            wait_until(lambda: new.values() == written)
