"""What a report cannot tell about another setting, whatever its figures."""

from amr.model.settings.options import Options
from amr.report.shape import Fields
from amr.report.tracks import network_of

_TOO_FEW_TO_JUDGE = 2000
_SURE_GAIN = 20
_SURE_GAIN_OF_A_KERNEL = 2
_NEGLIGIBLE = 0.03


def obstacle(stage: Fields, target: Options, scale: float) -> str | None:
    """Return why a stage cannot be predicted for a target, or None."""
    options, counters = stage["options"], stage["counters"]
    has_other_mappers = target.mappers != options["mappers"]
    has_other_reducers = target.reducers != options["reducers"]
    is_resized = scale != 1 or has_other_mappers or has_other_reducers
    if options["faults"]:
        return "what its faults would cost in another run"
    if stage["combined_by"] == "rack":
        return "what the racks would combine"
    if stage["replay"].get("broadcast"):
        return "how long its broadcast would take"
    if options["cluster"] and has_other_mappers:
        return "how a cluster of another size would share the work"
    if options["combine"] == "auto" and stage["job"]["can_combine"] and target.reducers:
        if scale != 1 or has_other_mappers:
            return 'what combine="auto" would gain at another size'
        if target.links != network_of(stage) and not _auto_is_sure(stage, target):
            return 'what combine="auto" would choose on another network'
    if counters["combine_input_records"] and (scale != 1 or has_other_mappers):
        return "what the combiner would gain at another size"
    sent_bytes = sum(map(sum, stage["traffic"])) + sum(stage["replay"]["local"])
    raw_bytes = counters["shuffle_raw_bytes"]
    shrinks = options["compression"] != "none" and (
        stage["format"] == 1 or abs(sent_bytes - raw_bytes) > _NEGLIGIBLE * raw_bytes
    )
    if is_resized and shrinks and target.links:
        return "how well segments of another size would compress"
    if is_resized and options["costs"] and options["costs"]["task"]:
        return "how many tasks a run of another size would be charged for"
    if is_resized and stage["replay"]["merges"]:
        return "how the hot keys would be spread at another size"
    if has_other_reducers and options["partition"] != "hash":
        return f"where partition={options['partition']!r} would put the keys on other reducers"
    return None


def _auto_is_sure(stage: Fields, target: Options) -> bool:
    """Whether combining gains so much, or so little, that no network changes the choice."""
    counters = stage["counters"]
    emitted = counters["map_output_records"]
    if emitted < _TOO_FEW_TO_JUDGE or counters["reduce_input_groups"] > (1 - _NEGLIGIBLE) * emitted:
        return True
    if target.cluster and (
        stage["combined_by"] != "node" or (target.links and target.links.rack_count > 1)
    ):
        return False
    least = _SURE_GAIN if stage["job"]["reduces_in_python"] else _SURE_GAIN_OF_A_KERNEL
    return bool(emitted >= least * counters["shuffle_records"])
