"""A plain HTTP client, which follows no proxy setting."""

import secrets
import shutil
import ssl
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit


def openssl(*words):
    subprocess.run(["openssl", *map(str, words)], check=True, capture_output=True)


def make_certificate(folder, name, *flags, kind="ec"):
    """Returns the files of a certificate for 127.0.0.1 and its key. By default it signs itself."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    curve = ("-pkeyopt", "ec_paramgen_curve:P-256") if kind == "ec" else ()
    subject = ("-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1")
    files = ("-out", cert, "-keyout", key)
    openssl("req", "-x509", "-noenc", "-newkey", kind, *curve, *subject, *files, *flags)
    return cert, key


class PageFiles:
    """A token and a certificate for the page, as `keywords` and as `flags`."""

    def __init__(self, folder):
        self.token = secrets.token_hex()
        (folder / "token").write_text(self.token + "\n")
        self.cert, self.key = make_certificate(folder, "page")
        self.keywords = {
            "http_token_file": folder / "token",
            "http_cert_file": self.cert,
            "http_key_file": self.key,
        }
        self.flags = [f"--{name.replace('_', '-')}={file}" for name, file in self.keywords.items()]

    def read(self, url):
        """Checks that the URL is HTTPS and needs the token, and returns its text."""
        assert url.startswith("https://")
        assert fetch(url, trust=self.cert).status == 401
        reply = fetch(url, trust=self.cert, Authorization=f"Bearer {self.token}")
        assert reply.status == 200
        return reply.text


def fetch(url, method="GET", trust=None, **headers):
    """For HTTPS, `trust` is the file of the one certificate that is trusted."""
    parts = urlsplit(url)
    if parts.scheme == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(trust)
        connection = HTTPSConnection(parts.netloc, timeout=30, context=context)
    else:
        connection = HTTPConnection(parts.netloc, timeout=30)
    with closing(connection):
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
