"""What is checked before Sluice touches a cluster."""

import socket
import subprocess
import sys

import pytest
import ray

import sluice.ray
from sluice.ray import _api, _private


def test_this_ray_has_every_private_api():
    assert _private.check() is None


def test_an_old_ray_is_refused(monkeypatch):
    monkeypatch.setattr(ray, "__version__", "2.9.3")
    with pytest.raises(sluice.Error, match=r"supports Ray 2\.52 to .*, not 2\.9\.3"):
        sluice.ray.enable(notice_source="signal")


def test_a_missing_private_api_is_named(monkeypatch):
    monkeypatch.delattr("ray._private.serialization._object_ref_deserializer")
    with pytest.raises(sluice.Error, match=r"differs: .*_object_ref_deserializer"):
        sluice.ray.enable(notice_source="signal")


def test_a_waiting_drain_does_not_connect_again_after_the_program_has_left():
    with pytest.raises(sluice.Error, match="the program has left the cluster"):
        _api.await_reports([{"id": 1, "outcome": "running"}])
    assert not ray.is_initialized()


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"grase": "2m"}, "grase: there is no such setting"),
        ({"grace": "soon"}, "grace"),
        ({"idle_timeout": 0}, "idle_timeout must be"),
        ({"secret_file": "secret"}, "secret_file: it needs http"),
        ({"http_token_file": "token"}, "http_token_file: it needs http"),
        ({"spot_aware": False}, "notice_source: it needs spot_aware"),
    ],
)
def test_a_bad_setting_is_named(settings, complaint):
    with pytest.raises(sluice.Error, match=complaint):
        sluice.ray.enable(notice_source="signal", **settings)


@pytest.mark.parametrize(
    ("flags", "status", "complaint"),
    [
        (["--margin", "soon"], 2, "margin"),
        (["--address", "ray://127.0.0.1"], 2, "HOST:PORT"),
        ([], 1, "no Ray cluster answers"),
    ],
)
def test_a_bad_flag_is_named(flags, status, complaint):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        command = [sys.executable, "-m", "sluice.ray", "--address", address, *flags]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == status
    assert complaint in result.stderr
