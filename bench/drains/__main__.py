import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.e2e.network import NoNetworkError

from .groups import GROUPS
from .peers import HOW_TO_GET, installed
from .results import plot, table

PLOTTED = ("large", "small", "links")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description="Benchmarks drains and calls."
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--repeats", type=int, default=5, help="runs for each row (default: 5)")
    parser.add_argument("--plot", type=Path, metavar="SVG", help=f"draws {', '.join(PLOTTED)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    for peer, how in HOW_TO_GET.items():
        if not installed(peer):
            print(f"Leaving out {peer}. To get it: {how}", file=sys.stderr)

    done = {}
    for name in arguments.groups or GROUPS:
        if name.startswith("bucket") and not installed("minio"):
            continue
        print(f"Running {name}", file=sys.stderr)
        try:
            with ExitStack() as owner:
                done[name] = GROUPS[name](owner, arguments.repeats)
        except NoNetworkError as cause:
            print(f"Leaving out {name}: {cause}", file=sys.stderr)
    print(table(list(done.values())))
    if arguments.plot:
        arguments.plot.write_text(plot([done[name] for name in PLOTTED if name in done]))


if __name__ == "__main__":
    main()
