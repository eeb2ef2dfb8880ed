"""Plays the same waves in `sluice simulate`, and with real processes on shaped links."""

import json
import secrets
import tempfile
from pathlib import Path

from fleet import MIB, Fleet, sluice
from network import Network

# What is left of a link after the headers of Ethernet, IP and TCP.
PAYLOAD_SHARE = 1448 / 1514
GRACE = "11s"

# For each worker: Mbit/s, MiB held, MiB of memory. Those that hold data get the notice.
WAVES = {
    "One to one": [(400, 200, 400), (400, 0, 400)],
    "Three to one": [(400, 70, 400)] * 3 + [(400, 0, 400)],
    "One to three slower ones": [(800, 200, 400)] + [(150, 0, 400)] * 3,
    "Two to two, mixed": [(400, 150, 400), (100, 50, 400), (400, 0, 400), (200, 0, 200)],
}


def simulated(workers, folder):
    lines = []
    for number, (megabits, held, memory) in enumerate(workers):
        lines += ["[[worker]]", f'name = "w{number}"', f'memory = "{memory}MiB"']
        lines.append(f'bandwidth = "{megabits * PAYLOAD_SHARE:.1f}Mbit/s"')
        if held:
            lines.append(f'objects = [{{ count = {held}, size = "1MiB" }}]')
            lines += ['notice_at = "2s"', f'grace = "{GRACE}"']
    (folder / "wave.toml").write_text("\n".join(lines))
    return json.loads(sluice("simulate", folder / "wave.toml", "--json").stdout)["drains"]


def real(workers, folder):
    (folder / "secret").write_text(secrets.token_hex())
    env = {"SLUICE_SECRET_FILE": str(folder / "secret"), "SLUICE_LOG_LEVEL": "error"}
    with (
        Network() as network,
        network.hub.entered(),
        Fleet(folder, env=env, listen=f"{network.hub.address}:0") as fleet,
    ):
        for number, (megabits, _, memory) in enumerate(workers):
            fleet.add_worker(f"w{number}", memory, host=network.add_host(megabits))
        leavers = {f"w{number}": held for number, (_, held, _) in enumerate(workers) if held}
        for name, held in leavers.items():
            fleet.fill(name, held, MIB)
        fleet.run("drain", *leavers, "--within", GRACE, "--wait")
        drains = fleet.status()["drains"]
        fleet.coordinator.kill()  # or it would report the end of the workers as a loss
        return drains


def seconds_sending(drains):
    """The time during which any drain was sending. On a shared link, their turns may differ."""
    total, until = 0, 0
    for start, end in sorted((drain["first_byte_at"], drain["finished_at"]) for drain in drains):
        total += max(0, end - max(start, until))
        until = max(until, end)
    return total


def seconds_to_the_end(drains):
    return max(drain["finished_at"] - drain["noticed_at"] for drain in drains)


def main():
    print(
        "| Wave | Sending: simulated | Real | Off by | Notice to end: simulated | Real | Off by |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, workers in WAVES.items():
        with tempfile.TemporaryDirectory() as folder:
            runs = simulated(workers, Path(folder)), real(workers, Path(folder))
        cells = [name]
        for measure in (seconds_sending, seconds_to_the_end):
            predicted, actual = map(measure, runs)
            cells += [f"{predicted:.2f} s", f"{actual:.2f} s", f"{predicted / actual - 1:+.1%}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
