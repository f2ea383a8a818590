"""Pickles an fsspec file system's class and options for the workers."""

from amr.records.pickling import DriverPickler


class BackendPickler(DriverPickler):
    """A script's own file system goes by value, without what fsspec's metaclass adds to it."""

    def reducer_override(self, obj: object) -> object:
        reduced = super().reducer_override(obj)
        if reduced is not NotImplemented and isinstance(obj, type) and hasattr(obj, "cachable"):
            for name in ("_cache", "_pid", "_instantiation_lock"):
                reduced[2][0].pop(name, None)
        return reduced
