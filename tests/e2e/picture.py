"""Takes docs/page.png: a wave of real processes on links of 200 Mbit/s. Needs `unshare -rn`."""

import secrets
import tempfile
import time
from pathlib import Path

from browser import chromium
from fleet import ROOT, Fleet, sleep_until
from network import Network

GRACE = 30
# For each leaver: MiB held, when its notice comes, and when its replacement joins.
WAVE = {"spot-1": (120, 0, 8), "spot-2": (150, 3, 15), "spot-3": (140, 12, None)}
TAKEN_AT = 19


def play(network, fleet):
    """Returns what is to happen, by seconds from the first notice."""
    fleet.add_worker("on-demand", 400, host=network.add_host(200))
    fleet.fill("on-demand", 150)
    steps = []
    for name, (held, notice_at, joins_at) in WAVE.items():
        fleet.add_spot_worker(name, 200, host=network.add_host(200))
        fleet.fill(name, held)
        steps.append((notice_at, lambda name=name: fleet.interrupt(name, int(time.time()) + GRACE)))
        if joins_at:
            new, host = name.replace("spot", "new"), network.add_host(200)
            steps.append(
                (joins_at, lambda new=new, host=host: fleet.add_worker(new, 200, host=host))
            )
    return sorted(steps, key=lambda step: step[0])


def main():
    with tempfile.TemporaryDirectory() as name, Network() as network, network.hub.entered():
        folder = Path(name)
        (folder / "secret").write_text(secret := secrets.token_hex())
        env = {"SLUICE_SECRET_FILE": str(folder / "secret")}
        with (
            Fleet(folder, "--http", "0", env=env, listen=f"{network.hub.address}:0") as fleet,
            chromium(folder / "profile", 1200, 930) as browser,
        ):
            steps = play(network, fleet)
            browser.get(fleet.page.replace("//", f"//:{secret}@"))
            start = time.time()
            for at, step in steps:
                sleep_until(start + at)
                step()
            sleep_until(start + TAKEN_AT)
            browser.save_screenshot(ROOT / "docs/page.png")


if __name__ == "__main__":
    main()
