"""What may be stored, and under which keys."""

import array
import ctypes
import os

import numpy as np
import pytest
from embedding import native_worker

import sluice


@pytest.fixture(scope="module")
def client():
    with (
        sluice.Coordinator() as coordinator,
        native_worker(coordinator, "a"),
        sluice.Client(coordinator.address) as client,
    ):
        yield client


class Boxed(ctypes.Structure):
    _fields_ = (("number", ctypes.c_int), ("box", ctypes.py_object))


GRID = np.arange(24, dtype=np.int32).reshape(4, 6)
DATES = np.arange("2020-01", "2021-01", dtype="datetime64[M]")
BUFFERS = {
    "bytes": b"abc",
    "no bytes": b"",
    "array": array.array("d", [1.5, 2.5]),
    "ctypes": (ctypes.c_int * 3)(1, 2, 3),
    "C order": GRID,
    "Fortran order": np.asfortranarray(GRID),
    "strided": GRID[::-1, 1::2],
    "broadcast": np.broadcast_to(GRID[0], (3, 6)),
    "strided bytes": memoryview(b"abcdef")[::2],
    "empty": np.empty((0, 3)),
    "no dimensions": np.array(7.0),
    "dates": DATES,
    "strided dates": DATES[::3],
    "text": np.array(["one", "O"]),
    "fields named O": np.ones(3, dtype=[("O", "i4"), ("Other", "f8")]),
}
POINTERS = {
    "objects": np.array([{}, "text"], dtype=object),
    "strided objects": np.array([1, 2, 3], dtype=object)[::2],
    "a view of objects": memoryview(np.array([1], dtype=object)),
    "a field": np.zeros(2, dtype=[("id", "i4"), ("value", "O")]),
    "a nested field": np.zeros(2, dtype=[("id", "i4"), ("inner", [("values", "O", 2)])]),
    "a field beside a date": np.zeros(2, dtype=[("at", "M8[s]"), ("value", "O")]),
    "variable-width text": np.array(["long " * 20], dtype=np.dtypes.StringDType()),
    "py_object": ctypes.py_object("text"),
    "an array of py_object": (ctypes.py_object * 2)(1, 2),
    "a structure with py_object": Boxed(1, "text"),
}


@pytest.mark.parametrize("name", BUFFERS)
def test_a_buffer_is_stored_in_c_order(client, name):
    data = BUFFERS[name]
    client.put(name, data)
    assert client.get(name) == (data.tobytes() if hasattr(data, "tobytes") else bytes(data))


@pytest.mark.parametrize("name", POINTERS)
def test_python_objects_are_refused(client, name):
    with pytest.raises(TypeError, match="pointers to Python objects"):
        client.put(name, POINTERS[name])
    assert not client.remove(name)


@pytest.mark.parametrize("data", ["text", 7, [1, 2], None])
def test_what_is_no_buffer_is_named(client, data):
    with pytest.raises(TypeError, match=f"this {type(data).__name__} is no buffer"):
        client.put("key", data)


@pytest.mark.parametrize("key", ["naïve", os.fsdecode(b"\xff\xfe"), "a\0b"], ids=ascii)
def test_any_key_comes_back_as_it_went(client, key):
    client.put(key, b"value")
    assert key in [listed.key for listed in client.list()]
    assert client.get(key) == b"value"
    assert client.remove(key)


@pytest.mark.parametrize("key", [b"bytes", ("x", 1), 7, None])
def test_a_key_must_be_a_str(client, key):
    with pytest.raises(TypeError, match=f"a key must be a str, not {type(key).__name__}"):
        client.put(key, b"value")


@pytest.mark.parametrize("key", ["\ud800", "\udcc3\udca9"], ids=ascii)
def test_a_key_that_would_come_back_changed_is_refused(client, key):
    with pytest.raises(sluice.Error, match="surrogates"):
        client.put(key, b"value")
