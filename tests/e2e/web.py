"""A plain HTTP client, which follows no proxy setting."""

import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit


def fetch(url, method="GET", **headers):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request(method, parts.path, headers=headers)
        reply = connection.getresponse()
        return SimpleNamespace(
            status=reply.status, headers=reply.headers, text=reply.read().decode()
        )


def metrics(page):
    lines = fetch(page + "metrics").text.splitlines()
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {name: float(value) for name, _, value in samples}


def promtool(*words, text=None):
    program = shutil.which("promtool") or Path(sys.executable).with_name("promtool")
    result = subprocess.run([program, *words], input=text, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
