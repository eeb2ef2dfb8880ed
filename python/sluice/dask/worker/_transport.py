"""Sends batches between workers, over Sluice's transfer engine or else over Dask's comms."""

import asyncio
import itertools
import logging
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from distributed import Worker
from distributed.comm import get_address_host
from distributed.protocol import to_serialize

from sluice import Error, _native
from sluice.dask._parcels import Frame, lay_out, split

logger = logging.getLogger("distributed.sluice")

# A firewall that drops packets gives no error, and a drain cannot wait for one.
_CONNECT_SECONDS = 1.0
_ROUTE_LASTS_SECONDS = 30.0
_PING = b"?"
_INLINE_BYTES = 4096
_FIRST_PROBE_BYTES = 128 << 10
_MOST_PROBE_BYTES = 8 << 20


class Peer(NamedTuple):
    address: str
    port: int  # 0 if the peer has no engine

    @property
    def endpoint(self) -> tuple[str, int]:
        return get_address_host(self.address).strip("[]"), self.port


class Transport:
    def __init__(
        self,
        worker: Worker,
        mailbox: _native.Mailbox,
        room: Callable[[], int],
        on_batch: Callable[[Sequence[Frame]], None],
    ) -> None:
        self._worker = worker
        self._room = room
        self._mailbox = mailbox
        self._on_batch = on_batch
        self._engine: _native.Engine | None = None
        self._request_ids = itertools.count(1)
        self._answers: dict[int, asyncio.Future[Any]] = {}
        # For each peer: the ping that shows whether the engine reaches it, and when it was sent.
        self._pings: dict[Peer, tuple[asyncio.Future[Any], float]] = {}
        self.sent_bytes = {"engine": 0, "dask": 0}
        worker.handlers["sluice_room"] = room
        worker.handlers["sluice_deliver"] = self._on_deliver

    def listen(self, ports: Sequence[int], secret: str) -> int:
        """Returns the port, or 0 where Dask's comms are not TCP."""
        scheme = self._worker.address.partition("://")[0]
        if scheme not in ("tcp", "tls"):
            return 0
        host = get_address_host(self._worker.listen_address).strip("[]") or "0.0.0.0"
        for port in ports:
            try:
                self._engine = _native.Engine(self._mailbox, (host, port), secret, scheme == "tls")
                break
            except Error:
                if port == ports[-1]:
                    raise
        assert self._engine
        self.update_room()
        return self._engine.endpoint[1]

    def close(self) -> None:
        for ping, _ in self._pings.values():
            ping.cancel()
        if engine := self._engine:
            self._engine = None
            engine.close()

    def update_room(self) -> None:
        if self._engine:
            self._engine.set_room(self._room())

    @property
    def pending_bytes(self) -> int:
        """The size of the batches that the engine is receiving, or has not handed over yet."""
        return self._engine.pending_bytes if self._engine else 0

    def on_engine_message(self, message: "_native.Sent | _native.Probed | _native.Arrived") -> None:
        if isinstance(message, _native.Arrived):
            if len(block := memoryview(message)) > len(_PING):
                self._on_batch([*split(block)])
        elif (answer := self._answers.pop(message.id, None)) and not answer.done():
            answer.set_result(message)

    async def send(self, peer: Peer, frames: Sequence[Frame]) -> bool:
        """Returns False if the peer has no room just now. Raises if it cannot be reached."""
        size = sum(map(len, frames))
        if await self._reaches(peer):
            self.sent_bytes["engine"] += size
            error = await self._send_by_engine(peer, lay_out(frames))
            if error is None:
                return True
            if error.code == "no_room":
                self.sent_bytes["engine"] -= size
                return False
            self._pings.pop(peer, None)
        remote = self._worker.rpc(peer.address)
        if await remote.sluice_room() < size:
            return False
        self.sent_bytes["dask"] += size
        await remote.sluice_deliver(frames=[_for_dask(frame) for frame in frames])
        return True

    async def probe(self, peer: Peer, duration: float, most_bytes: int) -> "_native.ProbeResult":
        if await self._reaches(peer) and self._engine:
            request_id, answer = self._new_request()
            self._engine.probe(request_id, peer.endpoint, duration, most_bytes)
            if result := (await answer).result:
                return result  # type: ignore[no-any-return]
            # The failed probe may have used up its bytes, so no second one follows it.
            self._pings.pop(peer, None)
            raise Error("the probe failed", "unreachable")
        return await self._probe_by_dask(peer, duration, most_bytes)

    def _new_request(self) -> "tuple[int, asyncio.Future[Any]]":
        request_id = next(self._request_ids)
        self._answers[request_id] = asyncio.get_running_loop().create_future()
        return request_id, self._answers[request_id]

    async def _send_by_engine(self, peer: Peer, buffers: list[Any]) -> Error | None:
        assert self._engine
        request_id, answer = self._new_request()
        self._engine.send(request_id, peer.endpoint, [buffers])
        try:
            return (await answer).error  # type: ignore[no-any-return]
        except asyncio.CancelledError:
            if self._engine:
                self._engine.abort(request_id)
            raise

    async def _reaches(self, peer: Peer) -> bool:
        if not self._engine or not peer.port:
            return False
        now = time.monotonic()
        if now - self._pings.get(peer, (None, float("-inf")))[1] > _ROUTE_LASTS_SECONDS:
            self._pings = {
                known: ping
                for known, ping in self._pings.items()
                if now - ping[1] <= _ROUTE_LASTS_SECONDS
            }
            self._pings[peer] = asyncio.ensure_future(self._ping(peer)), now
        ping, made_at = self._pings[peer]
        if not ping.done():
            await asyncio.wait([ping], timeout=max(0.0, made_at + _CONNECT_SECONDS - now))
        return self._engine is not None and ping.done() and ping.result()

    async def _ping(self, peer: Peer) -> bool:
        error = await self._send_by_engine(peer, [_PING])
        if error is None or error.code == "no_room":
            return True
        logger.info("data for %s goes over Dask's comms: %s", peer.address, error)
        return False

    def _on_deliver(self, frames: Sequence[Frame] = (), probe: object = None) -> None:
        if frames:
            self._on_batch(frames)

    async def _probe_by_dask(
        self, peer: Peer, duration: float, most_bytes: int
    ) -> "_native.ProbeResult":
        async def timed(payload: bytes) -> float:
            start = time.perf_counter()
            await self._worker.rpc(peer.address).sluice_deliver(probe=_for_dask(payload))
            return time.perf_counter() - start

        round_trip = min([await timed(b"") for _ in range(3)])
        size, left = min(_FIRST_PROBE_BYTES, most_bytes), most_bytes
        while (seconds := await timed(os.urandom(size))) < duration / 2:
            left -= size
            if (larger := min(4 * size, left, _MOST_PROBE_BYTES)) <= size:
                break
            size = larger
        return round_trip, (size, 1, max(seconds - round_trip, seconds / 2)), (0, 0, 0.0)


def _for_dask(frame: Frame) -> object:
    return bytes(frame) if len(frame) < _INLINE_BYTES else to_serialize(memoryview(frame))
