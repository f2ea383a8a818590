"""The options of a run as flags.

Each field of `Options` becomes a flag, with its docstring as the help. Networks, clusters and
outputs get a flag for each of their arguments. Every flag is parsed as text, and `options_of` turns
the texts into values, which `Options` then checks.
"""

import ast
import inspect
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, field, fields, make_dataclass
from itertools import pairwise, product
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Group, Parameter

from amr.formats.text.parts import LINE_FORMATS
from amr.model.checks import check_choice
from amr.model.errors import UsageError
from amr.model.settings.cluster import Cluster, Costs
from amr.model.settings.faults import Kill
from amr.model.settings.network import Network
from amr.model.settings.options import Options

_OPTIONS = Group("Options of the run", sort_key=1)
_NETWORK = Group("Emulated network", sort_key=2)
_CLUSTER = Group("Virtual clock", sort_key=3)
_OUTPUT = Group("Output", sort_key=4)

_FIELDS = {option.name: option for option in fields(Options)}
_ALIASES = {"params": ["-p", "--param"], "output": ["-o"]}
_ALIASES |= {name: [f"--{name[:-1]}"] for name in ("links", "speeds", "costs")}
_REPEATED = {
    "params": "NAME=VALUE",
    "retry_on": "OSError or module:Name",
    "faults": "WORKER:STEP or WORKER@TIME, as in reducer-0:shuffle or host-3@2s",
    "speeds": "HOST=SPEED, as in host-7=0.2",
    "costs": "NAME=TIME, as in map_record=2us, where NAME is "
    + ", ".join(cost.name for cost in fields(Costs)),
    "links": "NAME=RATE or NAME@TIME=RATE, as in rack-0=2Gbit/s or reducer-0@2s=10Mbit/s",
    "rack": "HOST,HOST,...",
}
_NETWORK_HELP = {
    "latency": "The delay of each segment, such as 2ms.",
    "racks": "Racks into which the hosts are dealt.",
    "rack": "The hosts of one rack, in place of --racks. Repeat it for every rack.",
    "oversubscription": "A rack's uplink carries the rate times its hosts, divided by this.",
    "links": "The rate of one host or rack's uplink, from the run's start or from a time on.",
}
_CLUSTER_HELP = {
    "hosts": "Run on a virtual cluster of so many hosts, named host-0 and on.",
    "cores": "How many tasks each host runs at once. Default: 1.",
    "speeds": "A host that is slower or faster than this machine.",
}
_OUTPUT_HELP = {
    "format": f"{', '.join(LINE_FORMATS)}, parquet or amr. Default: by -o's suffix, or text.",
    "output_compression": "gz, bz2, xz or zst.",
    "key": "The key's column, or with commas those of its items or fields, as in hour,url.",
    "value": "The same for the value.",
    "subfolder": "A function of the key that names a pair's subfolder: file.py:name, module:name.",
}
_FULL_SPEED = ("none", "full")


def _help_of_options() -> Iterator[tuple[str, str]]:
    """Python drops the docstring below a field, so it is read from the source."""
    module = ast.parse(inspect.getsource(inspect.getmodule(Options)))  # type: ignore[arg-type]
    body = next(n.body for n in module.body if isinstance(n, ast.ClassDef) and n.name == "Options")
    for node, below in pairwise(body):
        match node, below:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                default = _FIELDS[name].default
                yield (
                    name,
                    text if default in (MISSING, None, (), 0) else f"{text} Default: {default}.",
                )


_HELP = _CLUSTER_HELP | dict(_help_of_options()) | _NETWORK_HELP | _OUTPUT_HELP
del _HELP["cluster"]
_GROUPS = (
    dict.fromkeys(["network", *_NETWORK_HELP], _NETWORK)
    | dict.fromkeys([*_CLUSTER_HELP, "clock", "costs", "backups"], _CLUSTER)
    | dict.fromkeys(["output", "overwrite", *_OUTPUT_HELP], _OUTPUT)
)


def _flags(names: Sequence[str], vary: bool = False) -> object:
    """Return a dataclass that cyclopts turns into flags. A flag that is left out is None."""
    declared = []
    for name in names:
        kind: Any = bool if name in _FIELDS and _FIELDS[name].type is bool else str
        text = _HELP.get(name, "")
        if vary and kind is bool:
            kind, text = str, f"{text} It is off, on, or off,on."
        if name in _REPEATED:
            kind, text = list[str], f"{text} Each is {_REPEATED[name]}."
        group = _GROUPS.get(name, _OPTIONS)
        about = Parameter(alias=_ALIASES.get(name), help=text, group=group, negative=())
        declared.append((name, Annotated[kind | None, about], field(default=None)))
    flags = make_dataclass("Flags", declared, kw_only=True)
    flags.__module__ = __name__  # Cyclopts does not look inside classes of the standard library.
    return Annotated[flags | None, Parameter(name="*")]


RunFlags: Any = _flags(list(_HELP))
CompareFlags: Any = _flags(
    [n for n in _HELP if _GROUPS.get(n) is not _OUTPUT and n != "trace"], vary=True
)
NetworkFlags: Any = _flags(["network", *_NETWORK_HELP])
CheckFlags: Any = _flags(["params", "reducers", "partition", "skip_bad_records"])

ReportFile = Annotated[
    str | None,
    Parameter(
        group=_OUTPUT, help="Save the report: as JSON, a page if *.html, a trace if *.trace.json."
    ),
]


def call(app: App, words: Sequence[str]) -> object:
    """Parse words and call the command that they name."""
    try:
        command, bound, _ = app.parse_args(list(words), print_error=False, exit_on_error=False)
    except CycloptsError as error:
        error.verbose = False
        name = f"{words[0]} " if words and words[0] in app and words[0][0] != "-" else ""
        raise UsageError(f"{error}\nSee: amr {name}--help") from None
    return command(*bound.args, **bound.kwargs)


def parse_flags(argv: Sequence[str]) -> tuple[dict[str, Any], str | None]:
    """Return the options that some flags give, and the file named by `--report`."""
    app = App(name="amr", help_flags=(), version_flags=())

    @app.default
    def parse(*, flags: RunFlags = None, report: ReportFile = None) -> object:
        return options_of(flags), report

    return call(app, argv)  # type: ignore[return-value]


def options_of(flags: object, vary: bool = False) -> dict[str, Any]:
    """Return the options that were given. With `vary`, commas separate the values of a list."""
    given = {name: v for name, v in (vars(flags) if flags else {}).items() if v is not None}
    choices = {}
    for name, value in given.items():
        choices[name] = [_value(name, part) for part in (_varied(name, value) if vary else [value])]
    shape = {name: choices.pop(name) for name in _NETWORK_HELP if name in choices}
    if shape:
        choices["network"] = _networks(choices.get("network", [None]), shape)
    if shape := {name: choices.pop(name) for name in _CLUSTER_HELP if name in choices}:
        if "hosts" not in shape:
            raise UsageError(f"--{min(shape)} needs a cluster as well, as in --hosts 100.")
        choices["cluster"] = [Cluster(**one) for one in _combinations(shape)]
    options: dict[str, Any] = {
        name: values if values[1:] else values[0] for name, values in choices.items()
    }
    form = {n.removeprefix("output_"): options.pop(n) for n in _OUTPUT_HELP if n in options}
    if form:
        from amr.cli.printing import output_for

        options["output"] = output_for(options.get("output"), **form)
    return options


def _varied(name: str, given: Any) -> Sequence[object]:
    if name in ("speeds", "costs", "links"):
        named = _assignments(name, given).items()
        return list(product(*([f"{key}={one}" for one in text.split(",")] for key, text in named)))
    return given.split(",") if isinstance(given, str) else [given]


def _networks(rates: list[Any], shape: dict[str, list[object]]) -> list[Network | None]:
    if not any(rates):
        raise UsageError(f"--{min(shape)} needs a rate as well, as in --network 100Mbit/s.")
    if "rack" in shape:
        if "racks" in shape:
            raise UsageError("Give either --racks NUMBER or a --rack for each rack, not both.")
        shape["racks"] = shape.pop("rack")
    shapes = _combinations(shape)
    return [Network(rate, **one) for rate in rates if rate for one in shapes] + (
        [] if all(rates) else [None]
    )


def _combinations(choices: dict[str, list[object]]) -> list[dict[str, Any]]:
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _value(name: str, given: Any) -> Any:
    match name:
        case "links":
            return _links(given)
        case "rack":
            return [[host.strip() for host in text.split(",")] for text in given]
        case "params":
            return _assignments(name, given)
        case "retry_on":
            return tuple(_exception(word) for text in given for word in text.split(","))
        case "faults":
            return tuple(map(_fault, given))
        case "speeds":
            return {host: _number(text) for host, text in _assignments(name, given).items()}
        case "costs":
            return Costs(**{n.replace("-", "_"): t for n, t in _assignments(name, given).items()})
        case "network" if given.strip().lower() in _FULL_SPEED:
            return None
        case "racks" | "oversubscription" | "hosts" | "cores":
            return _number(given)
        case "backups" if isinstance(given, str):
            check_choice(given.strip(), "--backups", ("off", "on"))
            return given.strip() == "on"
        case "output":
            return given
    if name in _FIELDS and _FIELDS[name].type is int:
        return _number(given)
    return given.strip() if isinstance(given, str) else given


def _number(text: str) -> int | float | str:
    """Text that is no number is passed on, for the option's own check to refuse."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return text


def _assignments(name: str, texts: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not key or not equals:
            raise UsageError(f"--{name} {text!r} must be {_REPEATED[name]}.")
        if values.setdefault(key, value) != value:
            raise UsageError(f"--{name} gives {key} two values. Keep one.")
    return values


def _links(texts: list[str]) -> dict[str, dict[str, str]]:
    links: dict[str, dict[str, str]] = {}
    for key, rate in _assignments("links", texts).items():
        name, at, time = key.partition("@")
        if links.setdefault(name, {}).setdefault(time if at else "0s", rate) != rate:
            raise UsageError(f"--links gives {name} two rates for the same time. Keep one.")
    return links


def _fault(text: str) -> Kill:
    worker, at, time = text.partition("@")
    return Kill(worker, at=time) if at else Kill(*text.split(":", 1))


def _exception(name: str) -> object:
    try:
        return pkgutil.resolve_name(name if "." in name or ":" in name else f"builtins:{name}")
    except (ImportError, AttributeError, ValueError):
        raise UsageError(
            f"--retry-on {name} names no exception. Write {_REPEATED['retry_on']}."
        ) from None
