"""Pickles that carry users' objects between processes.

A class from a script or a notebook cannot be imported by name, and cloudpickle would put its whole
definition into every value. So the classes in a job travel once, with the job, and values refer to
them by token. That also gives the driver its own classes back, untouched.
"""

import io
import pickle
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

_PROTOCOL = 5
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()
_job_tokens: dict[type, str] = {}
_needs_tokens: set[type] = set()

unpack = pickle.loads


def pack(item: Any) -> bytes:
    """Pickle a value in a worker, for a process that has shipped or received the same job."""
    if type(item) not in _needs_tokens:
        try:
            return pickle.dumps(item, _PROTOCOL)
        except (pickle.PicklingError, AttributeError):
            _needs_tokens.add(type(item))
    stream = io.BytesIO()
    _TokenPickler(stream, _PROTOCOL).dump(item)
    return stream.getvalue()


def ship(job: Any) -> bytes:
    """Pickle a job in the driver, with a token for each class that it mentions."""
    stream = io.BytesIO()
    pickler = _JobPickler(stream, _PROTOCOL)
    pickler.seen = {}
    pickler.dump(job)
    _classes.update(pickler.seen)
    pickler.dump(dict(pickler.seen))
    return stream.getvalue()


def receive(shipped: bytes) -> Any:
    """Load a shipped job in a worker."""
    unpickler = pickle.Unpickler(io.BytesIO(shipped))
    job, classes = unpickler.load(), unpickler.load()
    _classes.update(classes)
    _job_tokens.clear()
    _job_tokens.update({kind: token for token, kind in classes.items()})
    return job


class _JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    seen: dict[str, type]

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if reduced is not NotImplemented and isinstance(obj, type):
            self.seen[f"{obj.__name__}@{id(obj):x}"] = obj
        return reduced


class _TokenPickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and obj.__module__ != "builtins":
            token = _job_tokens.get(obj)
            return (_class_for, (token,)) if token else (_defined, (_definition(obj),))
        if type(obj) is type(pack) and obj.__module__ != __name__:
            return pickle.loads, (cloudpickle.dumps(obj),)
        return NotImplemented


def _class_for(token: str) -> type:
    return _classes[token]


@lru_cache(maxsize=256)
def _definition(kind: type) -> bytes:
    return bytes(cloudpickle.dumps(kind))


def _defined(definition: bytes) -> Any:
    return _load_class(definition)


_load_class = lru_cache(maxsize=256)(pickle.loads)
