"""Values of many kinds. Each maker takes a size in bytes, roughly, and a number to tell them by."""

import sys
import types

import cloudpickle
import numpy as np
import pandas as pd

# Workers in other processes cannot import this module.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


class Model:
    """Dask takes this for a few bytes."""

    def __init__(self, weights):
        self.weights = weights


class LooksHuge(Model):
    def __sizeof__(self):
        return 1 << 50


class Generated:
    """Its pickle is a few bytes, and loading that allocates all the rest."""

    def __init__(self, size, n):
        self.weights = np.full(size, n, np.uint8)

    def __sizeof__(self):
        return self.weights.nbytes

    def __reduce__(self):
        return Generated, (self.weights.size, int(self.weights[0]))


class Hidden(Generated):
    """Neither Dask nor its pickle shows its size."""

    __sizeof__ = object.__sizeof__

    def __reduce__(self):
        return Hidden, super().__reduce__()[1]


class Expands:
    """It holds a few bytes, and its pickle has all the rest."""

    def __init__(self, size, n, padding=None):
        self.weights = size, n

    def __reduce__(self):
        size, n = self.weights
        return Expands, (size, n, bytes([n]) * size)


def floats(size, n):
    return np.arange(size // 8, dtype=float) + n


def broadcast(size, n):
    return np.broadcast_to(float(n), (size // 64, 8))


def words(size, n):
    return [f"{n}-{row:0100}" for row in range(size // 100)]


def sparse(size, n):
    import scipy.sparse

    return scipy.sparse.diags_array(floats(size // 2, n + 1)).tocsr()


def dataset(size, n):
    import xarray

    return xarray.Dataset({"t": ("x", floats(size, n)), "ones": (("y", "z"), broadcast(size, 1))})


def estimator(size, n):
    from sklearn.neighbors import KNeighborsRegressor

    points = floats(size // 2, n)
    return KNeighborsRegressor(1, algorithm="brute").fit(points.reshape(-1, 1), points.copy())


MAKERS = {
    "array": floats,
    "bytes": lambda size, n: bytes([n]) * size,
    "broadcast": broadcast,
    "strided": lambda size, n: floats(2 * size, n)[::2],
    "masked": lambda size, n: np.ma.masked_less(floats(size, n), n + 5),
    "objects": lambda size, n: np.array(words(size, n), dtype=object),
    "arrow strings": lambda size, n: pd.Series(words(size, n), dtype="string[pyarrow]"),
    "categorical": lambda size, n: pd.Series(
        pd.Categorical.from_codes(np.ones(size, np.int8), ["a", str(n)])
    ),
    "nested": lambda size, n: {"name": "x", "parts": [(floats(size, n), broadcast(size, n))]},
    "arrays in a list": lambda size, n: [
        floats(size // 2, n),
        broadcast(size, n),
        floats(size // 2, n),
    ],
    "class with an array": lambda size, n: Model(floats(size, n)),
    "class with bytes": lambda size, n: types.SimpleNamespace(weights=bytes([n]) * size),
    "class with a broadcast": lambda size, n: Model(broadcast(size, n)),
    "looks huge": lambda size, n: LooksHuge(floats(size, n)),
    "generated": Generated,
    "expands": Expands,
    "sparse": sparse,
    "xarray": dataset,
    "scikit-learn": estimator,
}


def assert_same(actual, expected):
    assert type(actual).__name__ == type(expected).__name__
    if isinstance(expected, np.ma.MaskedArray):
        np.testing.assert_equal((actual.data, actual.mask), (expected.data, expected.mask))
    elif hasattr(expected, "equals"):
        assert actual.equals(expected)
    elif hasattr(expected, "nnz"):
        assert (actual != expected).nnz == 0
    elif hasattr(expected, "predict"):
        assert actual.predict([[1e9]]) == expected.predict([[1e9]])
    else:
        np.testing.assert_equal(*(getattr(one, "weights", one) for one in (actual, expected)))
