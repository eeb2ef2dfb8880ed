import pytest
from differential import check


# These seeds have two leavers and one small receiver.
@pytest.mark.parametrize("seed", [*(pytest.param(n, marks=pytest.mark.long) for n in (2, 15)), 25])
def test_whatever_stock_dask_saves_sluice_saves_within_the_memory_limits(seed):
    keys, _, saved = check(seed)
    assert saved == keys
