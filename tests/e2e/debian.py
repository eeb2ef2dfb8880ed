"""What the Debian package holds. scripts/test-installs unpacks one, and runs these on it."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from fleet import MIB, PROGRAM, Fleet
from manual import replaced

PACKAGE = Path(os.environ["SLUICE_UNPACKED_DEB"])


def unit(name, state_dir):
    text = (PACKAGE / f"lib/systemd/system/sluice-{name}.service").read_text()
    text = replaced(text, {"/usr/bin/": f"{PACKAGE}/usr/bin/", "/etc/": f"{PACKAGE}/etc/"})
    return text.replace("/var/lib/sluice", str(state_dir))


def test_it_names_its_libraries_and_keeps_the_users_config():
    assert re.search(r"^Depends: .*libjemalloc2", (PACKAGE / "DEBIAN/control").read_text(), re.M)
    [config] = (PACKAGE / "DEBIAN/conffiles").read_text().split()
    assert (PACKAGE / config.lstrip("/")).is_file()
    assert os.access(PACKAGE / "DEBIAN/postinst", os.X_OK)


def test_systemd_accepts_the_units(tmp_path):
    files = []
    for name in ("coordinator", "worker"):
        files.append(tmp_path / f"sluice-{name}.service")
        files[-1].write_text(unit(name, tmp_path))
    result = subprocess.run(["systemd-analyze", "verify", *files], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "sluice" not in result.stderr


def test_stopping_the_workers_unit_is_a_drain(tmp_path):
    def words(name):
        command = re.search("ExecStart=(.*)", unit(name, tmp_path / "state"))[1]
        return command.replace("%H", "host").split()[1:]

    with Fleet(tmp_path, *words("coordinator")[1:]) as fleet:
        worker = fleet.spawn(*words("worker"))
        assert worker.stdout.readline() == "worker host joined\n"
        fleet.fill("host", 3)
        fleet.add_worker("peer", 8)
        worker.terminate()
        assert worker.wait(30) == 0
        assert fleet.drain_of("host")["sent_to"] == {"peer": 3 * MIB}
        assert fleet.read_back() == fleet.stored


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("dr", ["drain"]), ("worker --spot", ["--spot-aware"]), ("worker --name -", [])],
)
def test_completion(typed, offered):
    *_, previous, word = words = [str(PROGRAM), *typed.split()]
    script = f"""source {PACKAGE}/usr/share/bash-completion/completions/sluice
        COMP_WORDS=({" ".join(words)}) COMP_CWORD={len(words) - 1}
        _sluice {PROGRAM} {word} {previous}
        echo "${{COMPREPLY[@]}}" """
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == offered
