# The private extension, built from python/binding. coordinator/core/events.h and commands.h say
# what each event and command means. Durations are seconds, and times are time.monotonic().

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from sluice._buffer import Buffer
from sluice._error import Error

Site: TypeAlias = tuple[str, float | None]  # the zone, and the shortest notice
ObjectRef: TypeAlias = tuple[str, int]  # key, version
ObjectInfo: TypeAlias = tuple[str, int, int, float | None]  # key, version, size, recompute
Endpoint: TypeAlias = tuple[str, int]
Sample: TypeAlias = tuple[int, int, float]  # bytes, objects, elapsed
ProbeResult: TypeAlias = tuple[float, Sample, Sample]  # round trip, bulk, small

DEFAULT_GRACE: float
PAGE_OBJECTS: int
OUTSIDE_FLEET: int
SCHEDULER_SOURCE: str

def parse_bool(text: str, /) -> bool: ...
def parse_size(text: str, /) -> int: ...
def parse_duration(text: str, /) -> float: ...
def format_size(bytes: int, /) -> str: ...
def format_duration(seconds: float, /) -> str: ...
def measure_disk_rate(folder: str, /) -> int: ...
def leak(object: object, /) -> None:
    """Keeps the object from ever being destroyed, even at the interpreter's exit."""

def notice_settings() -> list[tuple[str, str, str]]:
    """Each one's name, what help calls its value (nothing for a switch), and its help."""

def check_notice_settings(settings: Mapping[str, str], /) -> None: ...

class WorkerState(enum.Enum):
    running = 0
    holding = 1
    draining = 2

class Immovability(enum.Enum):
    lasting = 0
    until_forced = 1
    lost = 2

class LogLevel(enum.Enum):
    debug = 0
    info = 1
    warning = 2
    error = 3

class Notice:
    source: str
    time_left: float | None
    whole_machine: bool
    firm: bool
    def __init__(
        self,
        source: str,
        time_left: float | None = None,
        whole_machine: bool = False,
        firm: bool = False,
    ) -> None: ...

class Admission:
    open: bool
    within: float | None
    output_bytes: int | None

class Exposure:
    def __init__(self, worker: int, bytes: int, objects: int) -> None: ...

class Forecast:
    notice_seconds: float | None
    estimated_seconds: float
    lost_bytes: int

class DrainRecord:
    id: int
    worker: int
    source: str
    deadline: float | None  # Unix seconds
    deadline_is_firm: bool
    is_open: bool

# Events

class Tick: ...

class WorkerJoined:
    worker: int
    machine: str
    returning: bool
    def __init__(
        self,
        worker: int,
        name: str,
        machine: str,
        memory: int,
        honours_reservations: bool = True,
        parking: bool = False,
        spill: int = 0,
        grace: float | None = None,
        disk_rate: int = 0,
        supervisor: str = "",
        address: str = "",
        bucket: str = "",
    ) -> None: ...

class Resumed:
    def __init__(self, worker: int, own: Sequence[Notice], learnt: Sequence[Notice]) -> None: ...

class WorkerLost:
    worker: int
    def __init__(self, worker: int) -> None: ...

class ObjectsLost:
    def __init__(self, worker: int, objects: Sequence[ObjectInfo], cause: str = "") -> None: ...

class NoLongerLost:
    def __init__(self, keys: Sequence[str]) -> None: ...

# The fields of coordinator/core/objects/loss_record.h, in order.
LossRecord: TypeAlias = tuple[int, int, str, float, str, int, bool, tuple[int, int]]
LostPage: TypeAlias = tuple[int, int, list[ObjectInfo]]

class LossesRestored:
    losses: list[LossRecord]
    pages: list[LostPage]
    def __init__(self, losses: Sequence[LossRecord], pages: Sequence[LostPage]) -> None: ...

class MachineIdentified:
    worker: int
    machine: str
    def __init__(self, worker: int, machine: str) -> None: ...

class SiteReported:
    worker: int
    def __init__(self, worker: int, site: Site) -> None: ...

class Retiring:
    worker: int
    def __init__(self, worker: int, retiring: bool = True) -> None: ...

class DrainsRestored:
    def __init__(self, drains: Sequence[DrainRecord]) -> None: ...

class Usage:
    worker: int
    def __init__(
        self,
        worker: int,
        bytes: int,
        objects: int,
        tasks: int = 0,
        task_output_bytes: int = 0,
        most_room: int | None = None,
        kept_up_by: str = "",
        spill_rate: int = 0,
        runs_service: bool = False,
        usable_memory: int | None = None,
    ) -> None: ...

class CostsUnknown:
    def __init__(self, worker: int) -> None: ...

class WorkRestarted:
    def __init__(self, worker: int, tasks: int = 0, shuffles: int = 0) -> None: ...

class Noticed:
    worker: int
    notice: Notice
    def __init__(self, worker: int, notice: Notice) -> None: ...

class NoticeWithdrawn:
    worker: int
    source: str
    def __init__(self, worker: int, source: str) -> None: ...

class RiskHinted:
    worker: int
    def __init__(self, worker: int, at_risk: bool = True) -> None: ...

class BucketHealth:
    worker: int
    def __init__(self, worker: int, why: str) -> None: ...

class SourceHealth:
    worker: int
    def __init__(self, worker: int, why: str) -> None: ...

class Expected:
    def __init__(self, count: int, within: float) -> None: ...

class CopiesReported:
    def __init__(
        self,
        holders: Sequence[int],
        objects: Sequence[ObjectInfo],
        immovable_because: str = "",
        immovability: Immovability = ...,
    ) -> None: ...

class SendFailed:
    def __init__(self, send: int, cause: str) -> None: ...

class SendBusy:
    def __init__(self, send: int) -> None: ...

class Synced:
    def __init__(self, id: int, worker: int) -> None: ...

class Probed:
    id: int
    result: ProbeResult | None
    def __init__(
        self,
        id: int,
        result: ProbeResult | None,
        seconds_per_byte: float = 0.0,
        seconds_per_object: float = 0.0,
    ) -> None: ...

class Heard:
    def __init__(self, worker: int) -> None: ...

class Adopted:
    machine: str
    def __init__(self, machine: str) -> None: ...

class Terminated:
    def __init__(self, machine: str, error: str = "") -> None: ...

class ListedMachine:
    id: str
    def __init__(self, id: str) -> None: ...

class MachinesListed:
    def __init__(self, id: int, machines: Sequence[ListedMachine], error: str = "") -> None: ...

Event: TypeAlias = (
    Tick
    | WorkerJoined
    | Resumed
    | WorkerLost
    | ObjectsLost
    | NoLongerLost
    | LossesRestored
    | MachineIdentified
    | SiteReported
    | Retiring
    | DrainsRestored
    | Usage
    | CostsUnknown
    | WorkRestarted
    | Noticed
    | NoticeWithdrawn
    | RiskHinted
    | SourceHealth
    | BucketHealth
    | Expected
    | CopiesReported
    | SendFailed
    | SendBusy
    | Synced
    | Probed
    | Heard
    | Adopted
    | Terminated
    | MachinesListed
)

# Commands

class Refuse:
    worker: int
    reason: str

class SetState:
    worker: int
    state: WorkerState

class Admit:
    worker: int
    admission: Admission

class ListObjects:
    worker: int

class StopListing:
    worker: int

class Sync:
    is_last: bool
    id: int
    worker: int

class Reserve:
    worker: int
    bytes: int

class Probe:
    id: int
    sender: int
    to: int
    duration: float
    most_bytes: int

class MeasureSpill:
    worker: int

class ForceMoves:
    worker: int

class Send:
    id: int
    sender: int
    to: int
    objects: list[ObjectRef]  # made anew at each access
    is_spare: bool

class Abort:
    send: int
    sender: int

class DropCopies:
    worker: int
    objects: list[ObjectRef]

class Release:
    worker: int

class Publish:
    drain: int

class RememberDrain:
    record: DrainRecord

class ForgetDrain:
    drain: int

class RememberLoss:
    record: LossRecord

class RememberLostPage:
    page: LostPage

class ForgetLoss:
    loss: int

class Note:
    level: LogLevel
    drain: int
    kind: str
    subject: str
    message: str
    reason: str
    text: str

class ListMachines:
    id: int

class Terminate:
    machine: str

class LostTasks:
    worker: str
    count: int
    preempted: bool
    max_requeues: int
    def should_requeue(self, earlier_requeues: int) -> bool: ...

class ReportTasks:
    worker: int
    tasks: LostTasks

Command: TypeAlias = (
    Refuse
    | SetState
    | Admit
    | ListObjects
    | StopListing
    | Sync
    | Reserve
    | Probe
    | MeasureSpill
    | ForceMoves
    | Send
    | Abort
    | DropCopies
    | Release
    | Publish
    | RememberDrain
    | ForgetDrain
    | RememberLoss
    | RememberLostPage
    | ForgetLoss
    | Note
    | ListMachines
    | Terminate
    | ReportTasks
)

class FleetOptions:
    min: int
    max: int
    idle_timeout: float | None
    lease: float
    reconcile_every: float
    boot_timeout: float
    pools: list[str]
    fallback_after: float
    hint_launches: int
    adopt: bool
    requeue_preempted: int
    requeue_failed: int

class LedgerOptions:
    def __init__(
        self,
        fleet: FleetOptions,
        leases: bool = False,
        has_provider: bool = False,
        trusts_listing: bool = False,
    ) -> None: ...

def is_same_machine(one: str, other: str) -> bool: ...

class CommandProvider:
    def __init__(self, list: Sequence[str], terminate: Sequence[str]) -> None: ...
    def list(self) -> Sequence[ListedMachine]: ...
    def terminate(self, machine: str) -> None: ...

class Core:
    """Not thread-safe."""

    def __init__(
        self,
        policy: Mapping[str, str],
        own_machine: str = "",
        unix_epoch: float = 0.0,
        ledger: LedgerOptions | None = None,
        last_command: int = 0,
        releases_stranded: bool = False,
    ) -> None: ...
    def step(self, event: Event, now: float) -> tuple[list[Command], float | None]:
        """Returns the commands, and when to send Tick."""
    def status_json(self) -> str: ...
    def losses_json(self) -> str: ...
    def report_json(self, drain: int) -> str | None: ...
    def forecast(self, wave: Sequence[Exposure]) -> list[Forecast]: ...
    def notice_sources(self, worker: int) -> list[str]: ...

# Services with threads of their own. They never call Python, but post to a mailbox.

class Withdrawn:
    source: str

class Risk:
    at_risk: bool

class SourceHealthChanged:
    why: str  # empty once notices can be seen again

class Identified:
    """The platform has answered after `Watcher.machine_id` or `Watcher.site` had given up."""

    machine: str
    site: Site

class Sent:
    id: int
    error: Error | None

class Arrived:
    """One whole parcel: a writable buffer, aligned to 64 bytes."""

    send: int
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Reported:
    json: str

class BucketBusy:
    id: int

class SegmentUploaded:
    id: int
    segment: str

class BucketEnded:
    id: int
    error: Error | None
    damaged: list[int]  # the versions that a download has not found intact

class ParcelsParked:
    versions: list[int]

class ParcelDamaged:
    version: int

_BucketMessage: TypeAlias = (
    BucketBusy | SegmentUploaded | BucketEnded | ParcelsParked | ParcelDamaged
)
Message: TypeAlias = (
    Note
    | Notice
    | Withdrawn
    | Risk
    | SourceHealthChanged
    | Identified
    | Sent
    | Arrived
    | Probed
    | Reported
    | LostTasks
    | StoreCall
    | Leaving
    | Staying
    | Question
    | _BucketMessage
)

class Mailbox:
    def fileno(self) -> int:
        """Readable while there is mail."""
    def take(self) -> list[Message]: ...
    def linger(self) -> bool:
        """Waits a moment for mail without releasing the GIL, and returns whether there is any."""

class Watcher:
    """Posts Notice, Withdrawn, Risk, SourceHealthChanged and Identified.

    It has SIGTERM until it is closed.
    """

    grace: float
    sigterm_grace: float
    def __init__(self, settings: Mapping[str, str], mailbox: Mailbox) -> None: ...
    def machine_id(self) -> str: ...
    def site(self, zone: str) -> Site: ...
    def start(self) -> None: ...
    def drained(self, machine: str, finished: Sequence[str]) -> None: ...
    def close(self) -> None: ...

class Engine:
    """Posts Sent, Arrived and Probed. Beyond loopback it needs a secret."""

    endpoint: Endpoint
    pending_bytes: int  # of the parcels that are arriving, or wait in the mailbox
    def __init__(
        self, mailbox: Mailbox, listen: Endpoint, secret: str, encrypt: bool = True
    ) -> None: ...
    def set_room(self, bytes: int) -> None:
        """Limits `pending_bytes`. At first there is no room."""
    def send(self, id: int, peer: Endpoint, parcels: list[list[Buffer]]) -> None:
        """Each parcel's buffers are read in place, and arrive laid end to end."""
    def abort(self, id: int) -> None: ...
    def probe(self, id: int, peer: Endpoint, duration: float, most_bytes: int) -> None: ...
    def close(self) -> None: ...

BucketAddress: TypeAlias = tuple[str, str, str]  # URL, endpoint, region
Parked: TypeAlias = tuple[ObjectInfo, str, int, int]  # object, segment, offset, checksum

BUCKET_CHECK_SECONDS: float
BUCKET_RECHECK_SECONDS: float

def parse_bucket_address(url: str, /) -> BucketAddress: ...

class Credentials:
    def set(self, key_id: str, secret: str, session_token: str) -> None: ...

class Bucket:
    """Posts BucketBusy, SegmentUploaded, BucketEnded and Probed."""

    def __init__(
        self, mailbox: Mailbox, address: BucketAddress, credentials: Credentials, ca_bundle: str
    ) -> None: ...
    def check(self) -> None:
        """Blocks, and raises Error unless parking would work."""
    def upload(self, id: int, versions: Sequence[int], parcels: list[list[Buffer]]) -> None: ...
    def download(self, id: int, objects: Sequence[Parked], buffers: list[Buffer]) -> None: ...
    def probe(self, id: int, duration: float, most_bytes: int) -> None: ...
    def abort(self, id: int) -> None: ...
    def close(self) -> None: ...

class Catalog:
    """Owns a prefix. Posts ParcelsParked, first for what it finds there, and ParcelDamaged.

    Making it and closing it block.
    """

    has_lost_prefix: bool
    failure: str  # why the store cannot be reached, or empty
    def __init__(
        self, mailbox: Mailbox, address: BucketAddress, credentials: Credentials, ca_bundle: str
    ) -> None: ...
    def adopt(self, segment: str) -> None: ...
    def find(self, version: int) -> Parked | None: ...
    def erase(self, versions: Sequence[int]) -> None: ...
    def verify(self, versions: Sequence[int]) -> None: ...
    def scan_soon(self) -> None: ...
    def close(self) -> None: ...

class Question(enum.Enum):
    status = 0
    losses = 1

class Monitor:
    """Posts a Question whenever it wants `answer` to be called."""

    page: str
    def __init__(
        self,
        mailbox: Mailbox,
        address: str,
        secret: str,
        http_token_file: str = "",
        http_cert_file: str = "",
        http_key_file: str = "",
    ) -> None: ...
    def answer(self, question: Question, core: Core) -> None: ...
    def close(self) -> None: ...

class ProviderKind(enum.Enum):
    local = 0
    command = 1

class ProviderOptions:
    kind: ProviderKind
    launch: Sequence[str]
    terminate: Sequence[str]
    list: Sequence[str]
    timeout: float

class Coordinator:
    """Posts Reported and LostTasks."""

    address: str
    def __init__(
        self,
        mailbox: Mailbox,
        listen: str,
        secret: str,
        insecure: bool,
        policy: Mapping[str, str],
        machine_id: str,
        state_dir: str,
        http: str | None,
        fleet: FleetOptions,
        provider: ProviderOptions | None,
        http_token_file: str = "",
        http_cert_file: str = "",
        http_key_file: str = "",
    ) -> None: ...
    def page_url(self, is_https: bool) -> str | None: ...
    def close(self) -> None: ...

def warning_if_short(secret: str) -> str | None: ...

_Listed: TypeAlias = list[tuple[str, int, int, float | None, list[str]]]
_Info: TypeAlias = tuple[str, int, int, float | None, int, bool]  # as sluice.ObjectInfo
_Location: TypeAlias = tuple[Literal["absent", "stored", "lost"], _Info | None, list[str]]

class DrainWait:
    def __init__(self, drain: int, /) -> None: ...
    def report_json(self) -> str: ...

class Client:
    def __init__(self, address: str, secret: str, timeout: float | None) -> None: ...
    def set_timeout(self, timeout: float | None) -> None: ...
    def put(
        self, key: str, data: Buffer, worker: str, recompute: float | None, copies: int
    ) -> None: ...
    def get(self, key: str) -> bytes: ...
    def get_into(self, key: str, buffer: Buffer) -> int: ...
    def remove(self, key: str) -> bool: ...
    def put_many(
        self, items: list[tuple[str, Buffer]], worker: str, recompute: float | None, copies: int
    ) -> None: ...
    def get_many(self, keys: list[str], /) -> list[bytes]: ...
    def remove_many(self, keys: list[str], /) -> list[bool]: ...
    def locate(self, key: str) -> _Location: ...
    def wait_for_drain(self, wait: DrainWait, at_most: float, /) -> bool: ...
    def drain(self, workers: Sequence[str], within: float | None) -> list[int]: ...
    def cancel(self, worker: str, /) -> None: ...
    def expect(self, count: int, within: float, /) -> None: ...
    def scale(self, machines: int, /) -> int: ...
    def demand(self, tasks: int, tasks_per_machine: int, /) -> int: ...
    def why(self, name: str, /) -> str: ...
    def status_json(self) -> str: ...
    def losses_json(self) -> str: ...
    def forget_losses(self) -> None: ...
    def report_json(self, drain: int, /) -> str: ...
    def list(self, prefix: str, after: str, limit: int | None) -> _Listed: ...
    def close(self) -> None: ...

class StoreCall:
    """One call of an ObjectStore's method. A thread waits for `answer` or `fail`."""

    method: str
    arguments: tuple[Any, ...]
    def answer(self, result: object) -> None:
        """Raises, and leaves the call open, if the result is not what the method should return."""
    def fail(self, why: bytes, /) -> None: ...

class StoreProxy:
    """Posts StoreCall."""

    mailbox: Mailbox
    def close(self) -> None:
        """Fails every call that waits, and every later one."""

def is_object_info(value: object) -> bool: ...
def check_store(filled: StoreProxy, empty: StoreProxy, /) -> None: ...

class Task:
    stop_requested: bool
    def put(self, key: str, data: Buffer, recompute: float | None) -> None: ...
    def write(
        self, key: str, size: int, fill: Callable[[memoryview], object], recompute: float | None
    ) -> None:
        """Only for a worker without a StoreProxy."""
    def wait_for_stop(self, timeout: float, /) -> bool: ...
    def end(self) -> None: ...

class WorkerExit(enum.Enum):
    released = 0
    disconnected = 1

class WorkerNotice:
    source: str
    deadline: float | None
    deadline_is_firm: bool

class Leaving:
    notice: WorkerNotice
    task: Task

class Staying: ...

class WorkerOptions:
    def __init__(
        self,
        name: str,
        memory: int,
        coordinator: str,
        listen: str,
        advertise: str | None,
        secret: str,
        insecure: bool,
        machine_id: str,
        zone: str,
        credentials_command: str,
        notice_settings: Mapping[str, str] | None,
        handle_sigterm: bool,
    ) -> None: ...

class Worker:
    """Posts Note to `log`, and Leaving and Staying to `events`."""

    is_closed: bool
    def __init__(
        self, options: WorkerOptions, log: Mailbox, events: Mailbox | None, store: StoreProxy | None
    ) -> None: ...
    def try_start(self, duration: float, output_bytes: int, /) -> Task | None: ...
    def read(self, key: str) -> memoryview | None: ...
    def expect_checkpoint(self, bytes: int, /) -> None: ...
    def state(self) -> WorkerState: ...
    def notice(self) -> WorkerNotice | None: ...
    def drain(self, within: float | None) -> None: ...
    def wait_for(self, timeout: float, /) -> WorkerExit | None: ...
    def close(self) -> None: ...
