"""The environment variables through which a script learns about its job and its task."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from string import Template

from amr.model.context import Scope
from amr.model.stores import Split
from amr.model.urls import is_url
from amr.streaming.properties import OLD_NAMES, Properties

SIDE_FILES = "output"


def task_environment(
    properties: Properties, cmdenv: Mapping[str, str], scope: Scope, home: Path
) -> dict[str, str]:
    """Return a script's whole environment. `home` is the folder that this one run of it owns."""
    side = "map" if scope.is_map else "reduce"
    job_id = properties.text("mapreduce.job.id")
    task_id = f"{job_id.removeprefix('job_')}_{side[0]}_{scope.task_number:06d}"
    values = properties.unexpanded | {
        "mapreduce.job.reduces": str(scope.stage.options.reducers),
        "mapreduce.job.local.dir": str(home / "tmp"),
        "mapreduce.task.partition": str(scope.task_number),
        "mapreduce.task.ismap": str(scope.is_map).lower(),
        "mapreduce.task.id": f"task_{task_id}",
        "mapreduce.task.attempt.id": f"attempt_{task_id}_{scope.context.attempt - 1}",
        "mapreduce.task.output.dir": str(home / SIDE_FILES),
    }
    if path := scope.context.path:
        values |= input_properties(scope, path if is_url(path) else f"file:{os.path.abspath(path)}")
    properties = Properties(values)  # A `${name}` may refer to one of the task's own properties.
    values = dict(properties.values)
    values |= {old: values[new] for new, old in OLD_NAMES.items() if new in values}
    limit = properties.number("stream.jobconf.truncate.limit", -1, -1)
    exported = {
        re.sub(r"[^A-Za-z0-9]", "_", name): value[: None if limit < 0 else limit]
        for name, value in values.items()
    }
    given = {name: properties.expand(value) for name, value in cmdenv.items()}
    fixed = {"TMPDIR": str(home / "tmp"), "PWD": str(home / "work"), "HADOOP_ROOT_LOGGER": ""}
    return _inherited(properties, f"mapreduce.{side}.env") | exported | given | fixed


def input_properties(scope: Scope, url: str) -> dict[str, str]:
    """Return the properties that describe a map task's split of the file at `url`."""
    split = scope.split or Split(None)
    described = {"file": url, "start": getattr(split.part, "start", 0), "length": split.size_bytes}
    return {f"mapreduce.map.input.{name}": str(value) for name, value in described.items()}


def _inherited(properties: Properties, name: str) -> dict[str, str]:
    """Return our own environment, with the variables of `name=A=b,C=d` and of `name.A=b` on top."""
    listed = properties.text(name, properties.text("mapred.child.env"))
    settings = dict(re.findall(r"(?:^|,)\s*(\w+)=([^,]*)", listed))
    for key, value in properties.values.items():
        if key.startswith(f"{name}."):
            settings[key.removeprefix(f"{name}.")] = value
    environment = dict(os.environ)
    for variable, value in settings.items():
        # As in a shell, a $VARIABLE that is not set is empty.
        environment[variable] = Template(value).safe_substitute(defaultdict(str, environment))
    return environment
