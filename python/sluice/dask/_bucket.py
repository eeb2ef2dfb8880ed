"""One process's access to the bucket, for a worker or for the scheduler."""

import asyncio
import itertools
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

from distributed.protocol.utils import host_array

from sluice import Error, _native

logger = logging.getLogger("distributed.sluice")

# botocore renews credentials some minutes before they expire, but only when it is asked for them.
_REFRESH_SECONDS = 10.0


def _botocore_session() -> Any:
    try:
        import botocore.session
    except ImportError:
        raise Error("park_url needs botocore: pip install botocore", "refused") from None
    return botocore.session.Session()


def find_address(url: str) -> "_native.BucketAddress":
    """Blocks. Without a variable for the region, it takes the one of botocore's config."""
    url, endpoint, region = _native.parse_bucket_address(url)
    if not os.environ.get("AWS_REGION"):
        region = _botocore_session().get_config_variable("region") or region
    return url, endpoint, region


class Bucket:
    """Uploads and downloads parcels. Use it on one event loop."""

    def __init__(self, address: "_native.BucketAddress") -> None:
        self.address = address
        self.credentials = _native.Credentials()
        self.ca_bundle = ""
        self._source: Any = None
        self._mailbox = _native.Mailbox()
        self._native: _native.Bucket | None = None
        self._opening = asyncio.Lock()
        self._refreshing: asyncio.Task[None] | None = None
        self._request_ids = itertools.count(1)
        # For each request: its answer, and who hears of its progress.
        self._requests: dict[int, tuple[asyncio.Future[Any], Callable[[Any], None]]] = {}

    async def open(self) -> None:
        """Finds the credentials, unless it has them. Raises Error if there are none."""
        async with self._opening:
            if self._native is None:
                await asyncio.to_thread(self._refresh_credentials)
                self._native = _native.Bucket(
                    self._mailbox, self.address, self.credentials, self.ca_bundle
                )
                asyncio.get_running_loop().add_reader(self._mailbox, self._read_mailbox)
                self._refreshing = asyncio.create_task(self._keep_credentials_fresh())

    async def close(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()
        if native := self._native:
            self._native = None
            await asyncio.to_thread(native.close)
            asyncio.get_running_loop().remove_reader(self._mailbox)
            self._read_mailbox()

    async def check(self) -> None:
        """Raises Error, with the cause, unless parking would work."""
        await self.open()
        await asyncio.to_thread((await self._opened()).check)

    async def upload(
        self,
        parcels: dict[int, list[Any]],
        on_segment: Callable[[str], None],
        on_busy: Callable[[], None],
    ) -> None:
        """Takes each parcel's buffers by its version."""

        def on_progress(news: object) -> None:
            on_segment(news.segment) if isinstance(news, _native.SegmentUploaded) else on_busy()

        await self._request(
            (await self._opened()).upload, [*parcels], [*parcels.values()], on=on_progress
        )

    async def download(
        self, objects: "Sequence[_native.Parked]", on_busy: Callable[[], None] = lambda: None
    ) -> list[memoryview | None]:
        """Returns each parcel, or None if it is missing or damaged."""
        buffers = [host_array(size_of(parked)) for parked in objects]
        ended = await self._request(
            (await self._opened()).download, objects, buffers, on=lambda _: on_busy()
        )
        damaged = {*ended.damaged}
        return [
            None if version_of(parked) in damaged else buffer
            for parked, buffer in zip(objects, buffers, strict=True)
        ]

    async def probe(self, duration: float, most_bytes: int) -> "_native.ProbeResult | None":
        probed = await self._request(
            (await self._opened()).probe, duration, most_bytes, on=lambda _: None
        )
        return probed.result  # type: ignore[no-any-return]

    async def _opened(self) -> _native.Bucket:
        """Waits for a search for credentials that is under way, but begins none."""
        async with self._opening:
            pass
        if self._native is None:
            raise Error("it has no credentials for the bucket", "refused")
        return self._native

    async def _request(self, start: Any, *arguments: object, on: Callable[[Any], None]) -> Any:
        request_id = next(self._request_ids)
        answer = asyncio.get_running_loop().create_future()
        start(request_id, *arguments)
        self._requests[request_id] = answer, on
        try:
            return await answer
        except asyncio.CancelledError:
            if self._native:
                self._native.abort(request_id)
            raise
        finally:
            del self._requests[request_id]

    def _read_mailbox(self) -> None:
        for message in self._mailbox.take():
            if (request := self._requests.get(getattr(message, "id", 0))) is None:
                continue
            answer, on_progress = request
            if isinstance(message, _native.BucketBusy | _native.SegmentUploaded):
                on_progress(message)
            elif answer.done():
                continue
            elif error := getattr(message, "error", None):
                answer.set_exception(error)
            else:
                answer.set_result(message)

    def _refresh_credentials(self) -> None:
        """Blocks. No message holds any part of the credentials."""
        try:
            if self._source is None:
                session = _botocore_session()
                self.ca_bundle = session.get_config_variable("ca_bundle") or _botocore_bundle()
                self._source = session.get_credentials()
            frozen = self._source and self._source.get_frozen_credentials()
        except Exception as error:
            raise Error(f"botocore gives no credentials: {error}", "refused") from None
        if not frozen:
            raise Error("botocore finds no credentials, such as AWS_ACCESS_KEY_ID", "refused")
        self.credentials.set(frozen.access_key, frozen.secret_key, frozen.token or "")

    async def _keep_credentials_fresh(self) -> None:
        has_failed = False
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            try:
                await asyncio.to_thread(self._refresh_credentials)
                has_failed = False
            except Error as error:
                if not has_failed:
                    logger.error("cannot refresh the bucket's credentials: %s", error)
                has_failed = True


def _botocore_bundle() -> str:
    """A wheel's libcurl looks for certificates where Debian keeps them, so botocore's are used."""
    from botocore.httpsession import get_cert_path

    return str(get_cert_path(True))


def version_of(parked: "_native.Parked") -> int:
    return parked[0][1]


def size_of(parked: "_native.Parked") -> int:
    return parked[0][2]
