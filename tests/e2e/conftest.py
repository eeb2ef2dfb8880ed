from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("fleet")

from fleet import Fleet  # noqa: E402


@pytest.fixture
def start_fleet(tmp_path):
    """Starts a coordinator with the given flags."""
    with ExitStack() as fleets:
        yield lambda *flags, **options: fleets.enter_context(Fleet(tmp_path, *flags, **options))


@pytest.fixture
def fleet(start_fleet):
    return start_fleet()
