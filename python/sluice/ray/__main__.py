"""python -m sluice.ray [agent | status | why | drain | pre-stop]"""

import argparse
import asyncio
import dataclasses
import json
import logging
import os
import signal
import socket
import sys
import time
from typing import TextIO

from sluice import Error, Policy, _native
from sluice._log import logger
from sluice._page import FILE_SETTINGS, given_paths
from sluice._policy import to_seconds
from sluice.ray import _api, _private
from sluice.ray.node._agent import Agent
from sluice.ray.node._pre_stop import pre_stop

_LOG_POLL_SECONDS = 0.25
_CONNECT_SECONDS = 10.0
_FAILED, _WRONG_USAGE, _DATA_LOST = 1, 2, 3
_POLICY = [field.name for field in dataclasses.fields(Policy)]


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--address", default=argparse.SUPPRESS, help="The head's HOST:PORT (default: auto)"
    )
    parser = argparse.ArgumentParser(
        "python -m sluice.ray",
        description="Keeps a preempted node's objects alive. Run it beside the head node.",
        parents=[common],
    )
    parser.add_argument("--hold", choices=["replacement", "latest", "none"])
    parser.add_argument(
        "--early-copy", choices=["auto", "all", "sample"], help="What a holding node copies ahead"
    )
    parser.add_argument(
        "--protect",
        metavar="MODE",
        help="Spare copies before any notice: off (default), short-notice or no-notice",
    )
    parser.add_argument("--margin", metavar="DURATION", help="Time kept free before a deadline")
    parser.add_argument("--safety-factor", type=float, help="Multiplies the estimate")
    parser.add_argument(
        "--idle-timeout",
        metavar="DURATION",
        help="Drain a node that has done nothing but hold objects for this long",
    )
    parser.add_argument("--http", metavar="HOST:PORT", help="Serve the live page and /metrics here")
    for name, value_name, summary in FILE_SETTINGS:
        parser.add_argument(f"--{name.replace('_', '-')}", metavar=value_name, help=summary)
    parser.add_argument(
        "--secret-file",
        metavar="FILE",
        help="A secret that also opens the page; prefer --http-token-file",
    )
    commands = parser.add_subparsers(dest="command")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, parents=[common])

    agent = command("agent", "Run on each node: hears notices, and holds leavers' objects")
    agent.add_argument("--node-id", help="Which node, if this host runs several")
    agent.add_argument(
        "--zone", default="", help="Spare copies prefer another zone (default: the platform's)"
    )
    agent.add_argument("--attached", action="store_true", help=argparse.SUPPRESS)
    spot_aware = ("spot_aware", "", "Watch for termination notices, and take SIGTERM as one")
    for name, value_name, summary in [spot_aware, *_api.NOTICE_SETTINGS]:
        flag = f"--{name.replace('_', '-')}"
        if value_name:
            agent.add_argument(flag, metavar=value_name, help=summary.replace("%", "%%"))
        else:
            agent.add_argument(flag, nargs="?", const="true", metavar="BOOL", help=summary)

    command("status", "Print the nodes and the drains as JSON")
    command("why", "Name what keeps a node up").add_argument("node", nargs="?")
    drain = command("drain", "Retire nodes, and print their reports as JSON")
    drain.add_argument("nodes", nargs="+", metavar="node")
    drain.add_argument("--within", metavar="DURATION", help="Their deadline (default: none)")
    pre_stop = command("pre-stop", "Run as a pod's preStop hook: drains this node, and waits")
    pre_stop.add_argument(
        "--grace",
        metavar="DURATION",
        default=_native.DEFAULT_GRACE,
        help="The pod's grace period (default: 30s)",
    )
    pre_stop.add_argument("--node-id", help="Which node, if this host runs several")
    return parser


def _ping(address: str) -> None:
    """Fails fast if nothing listens at the address. Ray would retry it for minutes."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) >= 1 << 16:
        raise Error(f"--address: expected auto or the head's HOST:PORT, not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise Error(f"no Ray cluster answers at {address}: {error}", "unreachable") from None


def _checked_address(arguments: argparse.Namespace) -> str:
    _private.check()
    if (address := getattr(arguments, "address", "auto")) != "auto":
        _ping(address)
    return address


def _connect(arguments: argparse.Namespace) -> None:
    _private.connect(_checked_address(arguments), getattr(arguments, "node_id", None))


def _run_coordinator(arguments: argparse.Namespace) -> int:
    policy = Policy(**{name: getattr(arguments, name, None) for name in _POLICY})
    files = given_paths(**{name: getattr(arguments, name) for name, _, _ in FILE_SETTINGS})
    settings = _api.read_settings(
        policy, arguments.idle_timeout, None, arguments.http, arguments.secret_file, files
    )
    _connect(arguments)
    # Ray's own handler of SIGTERM would print a stack trace.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _api.start_coordinator(settings)
    logger.info("Sluice is running")
    while True:
        for level, line in _api.call("take_log"):
            logger.log(level, "%s", line)
        time.sleep(_LOG_POLL_SECONDS)


def _run_agent(arguments: argparse.Namespace) -> int:
    notices = _api.read_notice_settings(
        _native.parse_bool(arguments.spot_aware or "false"),
        {name: getattr(arguments, name) for name, _, _ in _api.NOTICE_SETTINGS},
    )
    _connect(arguments)

    agent = Agent(notices, arguments.zone, outlives_coordinator=not arguments.attached)
    asyncio.new_event_loop().run_until_complete(agent.run())
    # An ordinary exit would wait for pulls, and for a raylet that may be gone.
    os._exit(0)


def _run_pre_stop(arguments: argparse.Namespace) -> int:
    grace = to_seconds(arguments.grace)
    if not pre_stop(_checked_address(arguments), arguments.node_id, grace):
        raise Error("the node is still needed, and its grace is over", "refused")
    return 0


def _print_result(text: str, results: TextIO | None) -> None:
    """Bypasses the buffer of `results`, whose failure at exit would make the exit status 120."""
    if results is None:
        raise Error("cannot write to standard output: it is closed", "io")
    try:
        with open(results.fileno(), "w", closefd=False) as output:
            print(text, file=output)
    except OSError as error:
        raise Error(f"cannot write to standard output: {error.strerror}", "io") from None


def _run_client_command(arguments: argparse.Namespace) -> int:
    # Ray prints the cluster's errors, such as a node's death, to every driver's standard output.
    results, sys.stdout = sys.stdout, sys.stderr
    _connect(arguments)
    if arguments.command == "why":
        _print_result(_api.why(arguments.node), results)
    elif arguments.command == "status":
        _print_result(json.dumps(_api.status()), results)
    else:
        opened = _api.drain(arguments.nodes, within=arguments.within, wait=False)
        logger.info("waiting for drain %s", ", ".join(str(report["id"]) for report in opened))
        reports = _api.await_reports(opened)
        _print_result(json.dumps(reports), results)
        if any(report["outcome"] != "complete" for report in reports):
            return _DATA_LOST
    return 0


def main() -> int:
    arguments = _parser().parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        commands = {None: _run_coordinator, "agent": _run_agent, "pre-stop": _run_pre_stop}
        return commands.get(arguments.command, _run_client_command)(arguments)
    except (Error, ConnectionError) as error:
        print(f"sluice: {error}", file=sys.stderr)
        return _WRONG_USAGE if getattr(error, "code", "") == "invalid_argument" else _FAILED
    except KeyboardInterrupt:
        return 0


if __name__ == "__main__":
    sys.exit(main())
