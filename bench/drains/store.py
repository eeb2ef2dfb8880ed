"""A real MinIO server with one bucket, and a proxy that counts and disturbs its requests."""

import contextlib
import http.client
import http.server
import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import boto3
from botocore.config import Config

BUCKET = "parking"
KEY_ID, SECRET = "test-key-id", "test-secret-never-logged"
# Neither MinIO nor botocore is to ask anything beyond the server itself.
NO_PROBES = {
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
    "MINIO_CALLHOME_ENABLE": "off",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
os.environ.update(NO_PROBES)


class Minio(contextlib.ExitStack):
    """With `certificates`, a folder with public.crt and private.key, it speaks TLS."""

    def __init__(
        self, folder: Path, host: str = "127.0.0.1", certificates: Path | None = None
    ) -> None:
        super().__init__()
        with socket.create_server((host, 0)) as unused:
            self.address = host, unused.getsockname()[1]
        self.endpoint = f"{'https' if certificates else 'http'}://{host}:{self.address[1]}"
        self._ca_bundle = str(certificates / "public.crt") if certificates else None
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [
                    *("setpriv", "--pdeathsig", "KILL", "minio", "server", str(folder / "data")),
                    *("--address", f"{host}:{self.address[1]}"),
                    *("--certs-dir", str(certificates or folder / "certificates")),
                ],
                env=os.environ | {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET},
                stdout=log,
                stderr=log,
            )
        self.enter_context(self.process)
        self.callback(self.process.kill)
        self.s3 = self.client("s3")
        self.callback(self.s3.close)
        give_up_at = time.monotonic() + 30
        while True:
            try:
                self.s3.create_bucket(Bucket=BUCKET)
                return
            except Exception:
                if self.process.poll() is not None or time.monotonic() > give_up_at:
                    self.close()
                    raise RuntimeError(f"no MinIO: {(folder / 'log').read_text()}") from None
                time.sleep(0.05)

    def client(self, service: str) -> Any:
        return boto3.Session(KEY_ID, SECRET, region_name="us-east-1").client(
            service,
            endpoint_url=self.endpoint,
            verify=self._ca_bundle,
            config=Config(retries={"total_max_attempts": 1}),
        )

    @property
    def env(self) -> dict[str, str]:
        """What a process needs to use the store."""
        ca_bundle = {"AWS_CA_BUNDLE": self._ca_bundle} if self._ca_bundle else {}
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        return NO_PROBES | keys | ca_bundle | {"AWS_ENDPOINT_URL": self.endpoint}

    def names(self, prefix: str = "") -> list[str]:
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return [one["Key"] for page in pages for one in page.get("Contents", [])]

    def unfinished_uploads(self, prefix: str = "") -> list[str]:
        uploads = self.s3.list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])
        return [one["Key"] for one in uploads if one["Key"].startswith(prefix)]


class Request(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]


class Proxy(contextlib.ExitStack):
    """`fault` says what is to happen to each request. Nothing does, if it returns None.

    "503" is answered at once. "cut" and "hang" end or stall it halfway through its body. "lose"
    lets the store carry it out, and cuts the response. "flip" changes a bit of either body.
    """

    def __init__(self, store: Minio, host: str = "127.0.0.1") -> None:
        super().__init__()
        self.requests: list[Request] = []
        self.fault: Callable[[Request], str | None] = lambda _: None
        self.store_address = store.address
        self.is_closed = threading.Event()
        server = _Server((host, 0), _Handler)
        server.proxy = self
        self.endpoint = f"http://{host}:{server.server_address[1]}"
        self.env = store.env | {"AWS_ENDPOINT_URL": self.endpoint}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)
        self.callback(self.is_closed.set)


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256
    proxy: Proxy


def _flipped(body: bytes) -> bytes:
    return body[:-1] + bytes([body[-1] ^ 1]) if body else body


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def _relay(self) -> None:
        proxy = self.server.proxy
        request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()})
        proxy.requests.append(request)
        fault = proxy.fault(request)
        length = int(request.headers.get("content-length", 0))
        body = self.rfile.read(length // 2 if fault in ("cut", "hang") else length)
        if fault == "hang":
            proxy.is_closed.wait(60)
        if fault in ("cut", "hang") or len(body) < length:
            raise ConnectionAbortedError
        if fault == "503":
            return self._answer(503, [], b"<Error><Code>SlowDown</Code></Error>")

        with contextlib.closing(http.client.HTTPConnection(*proxy.store_address)) as store:
            sent = _flipped(body) if fault == "flip" else body
            store.request(self.command, self.path, sent, request.headers)
            response = store.getresponse()
            answer = response.read()
        if fault == "lose":
            raise ConnectionAbortedError
        headers = [one for one in response.getheaders() if one[0].lower() not in _NOT_PASSED_ON]
        self._answer(
            response.status, headers, _flipped(answer) if fault == "flip" and not body else answer
        )

    def _answer(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in [*headers, ("Content-Length", str(len(body)))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_DELETE = _relay


_NOT_PASSED_ON = {"content-length", "transfer-encoding", "connection"}
