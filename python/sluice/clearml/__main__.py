"""Runs beside ClearML's autoscaler, and clears up after machines and workers that have died."""

import argparse
import logging
import shlex
import signal
import sys
import time

from sluice import _native
from sluice._error import Error
from sluice.clearml._ledger_host import LedgerHost
from sluice.clearml._server import Server, ServerError, log


def _duration(text: str) -> float:
    try:
        return _native.parse_duration(text)
    except Error as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 6:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count below a million")
    return int(text)


def _command(text: str) -> list[str]:
    if words := shlex.split(text):
        return words
    raise argparse.ArgumentTypeError("the command is empty")


def make_parser() -> argparse.ArgumentParser:
    defaults = _native.FleetOptions()
    parser = argparse.ArgumentParser(prog="python -m sluice.clearml", description=__doc__)
    add = parser.add_argument
    for name, what in (("list", "prints the live machines' ids"), ("terminate", "gets an id")):
        add(f"--{name}", type=_command, required=True, metavar="COMMAND", help=what)
    add("--prefix", default="dynamic_worker", help="the autoscaler's workers_prefix (%(default)s)")
    for name, default, what in (
        ("lease", "3m", "a worker that is silent for this long has died"),
        ("reconcile-every", "10s", "the time between two looks"),
    ):
        add(
            f"--{name}",
            type=_duration,
            default=default,
            metavar="DURATION",
            help=f"{what} ({default})",
        )
    for name, cap in (
        ("preempted", defaults.requeue_preempted),
        ("failed", defaults.requeue_failed),
    ):
        what = f"how often a {name} task is requeued ({cap})"
        add(f"--requeue-{name}", type=_count, default=cap, metavar="COUNT", help=what)
    add("--dry-run", action="store_true", help="log what would be done, and change nothing")
    return parser


def make_host(arguments: argparse.Namespace) -> LedgerHost:
    fleet = _native.FleetOptions()
    for name in ("lease", "reconcile_every", "requeue_preempted", "requeue_failed"):
        setattr(fleet, name, getattr(arguments, name))
    return LedgerHost(
        Server(arguments.prefix, dry_run=arguments.dry_run),
        _native.CommandProvider(list=arguments.list, terminate=arguments.terminate),
        fleet,
        dry_run=arguments.dry_run,
    )


def main() -> int:
    arguments = make_parser().parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        host = make_host(arguments)
    except Exception as error:  # ClearML's exceptions have no common base class.
        log.error("cannot start: %s", error)
        return 2 if isinstance(error, Error | ValueError) else 1

    try:
        while True:
            try:
                host.reconcile()
            except ServerError as error:
                log.warning("cannot read the workers: %s", error)
            time.sleep(arguments.reconcile_every)
    except KeyboardInterrupt:
        return 0


if __name__ == "__main__":
    sys.exit(main())
