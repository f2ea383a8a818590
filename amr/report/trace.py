"""A run in the Trace Event Format, which Perfetto and Chromium's DevTools open.

A viewer knows processes, threads and counters. Here a host or a rack is a process; each of a host's
cores is a thread, as is each reducer's receiving; and each link is a counter of its owner.
"""

import json
from collections.abc import Iterator

from amr.report.shape import Fields
from amr.report.tracks import host_tracks, kind_of

Event = dict[str, object]

_ARGUMENTS = ("attempt", "outcome", "backup", "cpu_seconds", "blocked_seconds", "queued_seconds")


def trace_json(report: Fields) -> str:
    """Return the trace. The jobs of a chain follow one another on the same tracks."""
    tracks = _Tracks()
    events = list(_events(report, tracks))
    trace = {
        "displayTimeUnit": "ms",
        "otherData": {"clock": report["clock"]},
        "traceEvents": tracks.naming_events + events,
    }
    return json.dumps(trace, separators=(",", ":")) + "\n"


class _Tracks:
    """Numbers processes and threads in the order of their first use."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, ...], int] = {}
        self.naming_events: list[Event] = []

    def process(self, owner: str, label: str | None = None) -> Event:
        if (owner,) not in self._numbers:
            self._add((owner,), "process", label or owner)
        return {"pid": self._numbers[owner,]}

    def thread(self, owner: str, name: str) -> Event:
        process = self.process(owner)
        if (owner, name) not in self._numbers:
            self._add((owner, name), "thread", name)
        return process | {"tid": self._numbers[owner, name]}

    def _add(self, key: tuple[str, ...], kind: str, name: str) -> None:
        number = self._numbers[key] = len(self._numbers) + 1
        place = {"ph": "M", "pid": self._numbers[key[:1]], "tid": number}
        self.naming_events += [
            place | {"name": f"{kind}_name", "args": {"name": name}},
            place | {"name": f"{kind}_sort_index", "args": {"sort_index": number}},
        ]


def _events(report: Fields, tracks: _Tracks) -> Iterator[Event]:
    began_s = 0.0
    for number, stage in enumerate(report["stages"], 1):
        total_s = stage["seconds"]["total"]
        job = _slice(f"job {number}", "job", began_s, began_s + total_s)
        yield job | tracks.thread("run", "jobs") | {"args": {"bottleneck": stage["bottleneck"]}}
        yield from _stage_events(stage, began_s, tracks)
        began_s += total_s
    for name, link in report["links"].items():
        counter = tracks.process(name.rpartition(" ")[0]) | {"ph": "C", "name": name}
        for time_s, bytes_per_s in [[0, 0], *link["use"]]:
            yield counter | {"ts": _us(time_s), "args": {"Mbit/s": round(bytes_per_s * 8e-6, 6)}}


def _stage_events(stage: Fields, began_s: float, tracks: _Tracks) -> Iterator[Event]:
    hosts = host_tracks(stage)
    has_racks = any(host.rack for host in hosts)
    for host in hosts:
        if has_racks:
            tracks.process(f"rack-{host.rack}")
        tracks.process(host.name, host.label + f" in rack-{host.rack}" * has_racks)
        for core in range(host.cores):
            tracks.thread(host.name, f"core {core}")
        for core, attempts in enumerate(host.tracks):
            name = f"core {core}" if core < host.cores else f"queue {core - host.cores}"
            thread, free_s = tracks.thread(host.name, name), 0.0
            for attempt in attempts:
                # Viewers drop a slice that overlaps the one before it, even by rounding.
                start_s, free_s = max(free_s, attempt["start"]), max(free_s, attempt["end"])
                event = _slice(
                    _name(attempt), kind_of(attempt), began_s + start_s, began_s + free_s
                )
                yield event | thread | {"args": {name: attempt[name] for name in _ARGUMENTS}}
        for reducer in host.reducers:
            first_s, last_s = stage["timing"]["receiving"][reducer]
            if last_s > first_s:
                name = f"reduce-{reducer} receiving"
                event = _slice(name, "shuffle", began_s + first_s, began_s + last_s)
                yield event | tracks.thread(host.name, name) | {"args": stage["reducers"][reducer]}
    for loss in stage["lost_workers"]:
        event = {"ph": "i", "s": "t", "name": loss["reason"], "ts": _us(began_s + loss["time"])}
        yield event | tracks.thread(loss["worker"], "lost")


def _name(attempt: Fields) -> str:
    notes = ["backup"] * attempt["backup"] + [attempt["outcome"]]
    notes = [note for note in notes if note != "committed"]
    return f"{attempt['task']} ({', '.join(notes)})" if notes else str(attempt["task"])


def _slice(name: str, category: str, start_s: float, end_s: float) -> Event:
    start_us = _us(start_s)
    return {"ph": "X", "name": name, "cat": category, "ts": start_us, "dur": _us(end_s) - start_us}


def _us(time_s: float) -> int:
    return round(time_s * 1e6)
