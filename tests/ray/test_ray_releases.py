"""Nodes and clients of release 0.1.0 must be able to load what the head pickles."""

import io
import pickle
from collections import defaultdict
from typing import get_args

import ray

from sluice.ray import _api, _messages

METHODS = "__init__ _execute drain hear join orders reports start status take_log why"
MESSAGES = """AtRisk Bait Blind Cancel Card ClearBait LayBait Leave Noticed Pin Pinned Stay Staying
    Timed Unpinned"""
RELEASED = {
    "sluice._error": {"Error"},
    "sluice._status": {"DrainReport", "Status"},
    "sluice.ray._conductor": {
        "Conductor",
        "Settings",
        *(f"Conductor.{name}" for name in METHODS.split()),
    },
    "sluice.ray._messages": set(MESSAGES.split()),
    "sluice.ray._private": {"Process"},
}


def test_the_actor_and_the_messages_are_pickled_under_their_released_names():
    names = defaultdict(set)

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("sluice"):
                names[module].add(name)
            return super().find_class(module, name)

    actor = ray.remote(_api.CoordinatorActor).__ray_metadata__.modified_class
    messages = get_args(_messages.Request | _messages.Update)
    Recorder(io.BytesIO(ray.cloudpickle.dumps([actor, messages]))).load()
    assert names == RELEASED


def test_a_notice_has_its_released_fields_unless_it_is_firm():
    assumed, firm = _messages.Noticed("signal", 5.0), _messages.Noticed("aws", 5.0, firm=True)
    assert assumed.__reduce_ex__(5)[1] == ("signal", 5.0)
    assert pickle.loads(pickle.dumps([assumed, firm])) == [("signal", 5.0, False), firm]
