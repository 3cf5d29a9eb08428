"""The types of the fields in `model.json` and `summary.json`, so that a damaged one is named before it is used.

A field that is absent or not listed passes, since the formats differ in theirs.
"""

import re
from functools import cache
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from afed_lightning.data.columns.schema import Schema
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.arguments import Scope

#: Within a union, pydantic's path to a field has the name of a type in it.
_TYPE_NAME = re.compile(r"\.([A-Z]\w+|float|int|str|bool|list\[.*)")


def _record(**types: Any) -> Any:
    return TypedDict("Record", types, total=False)  # type: ignore[operator]


def _all(names: str, kind: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


def _list(item: Any) -> Any:
    return list[item]


_TEXTS = list[str]
_NUMBERS = list[float]
_LIMIT = _record(
    **_all("kind figure verdict message", str),
    **_all("exempt solved_on", _TEXTS),
    limit=float,
    attribute=str | None,
    value=float | None,
    interval=_NUMBERS | None,
)


def _evaluation(depth: int) -> Any:
    """An evaluation holds further ones: by attribute, and within those by class and by group."""
    inner = _evaluation(depth - 1) if depth else Any
    return _record(
        **_all("rows positives accuracy balanced_accuracy selection_rate precision mean_score", float | None),
        **_all("recall base_rate effective_rows worst_site_accuracy site_accuracy_spread held_gap", float | None),
        **_all("true_positive_rate false_positive_rate auc calibration_error", float | None),
        **_all("dp_gap eo_gap eodds_gap conditional_gap dp_ratio", float | None),
        **_all("group site", str | None),
        no_group=inner,
        metrics=dict[str, float | None],
        **_all("by_group by_site by_class", _list(inner)),
        by_attribute=dict[str, inner],  # type: ignore[valid-type]
        intervals=dict[str, _NUMBERS | None],
        undefined=dict[str, str],
        calibration=list[dict[str, float | None]] | None,
        limits=_list(_LIMIT),
    )


@cache
def _summary() -> TypeAdapter[Any]:
    evaluation = _evaluation(3)
    splits = _all("validation test", evaluation | None)
    release = _record(**_all("name about", str), **_all("times sensitivity noise share", float))
    changed = _record(group=str, **_all("rows changed gained lost", float))
    alone = _record(verdict=str | None, message=str, rows=float, **_all("joint alone differences", evaluation))
    sizes = _all("train validation test", float | None)
    site = _record(site=str, makeup=list[list[float | None]] | None, alone=alone, **sizes)
    left_out = _record(column=str | None, **_all("accuracy precision gap selection_rate", float | None))
    summary = _record(
        **splits,
        **_all("sensitive groups warnings exempt", _TEXTS),
        **_all("rounds seconds bytes_sent", float | None),
        **_all("method fairness label", str),
        alone=alone,
        without=_record(message=str, rows=_list(left_out)),
        dropped=_list(_record(round=int, site=str, reason=str)),
        missing=dict[str, str],
        classes=list[str | float | bool],
        limits=_list(_LIMIT),
        budget=_LIMIT,
        front=_list(_record(**splits, budget=float)),
        rule=_record(unconstrained=evaluation, changed=_list(changed)),
        sites=_list(site),
        privacy=_record(epsilon=float, delta=float, message=str, releases=_list(release)),
        advice=_record(cause=str, keys=dict) | None,
        versions=dict[str, str],
    )
    return TypeAdapter(summary)


@cache
def _model() -> TypeAdapter[Any]:
    point = _record(budget=float, gains=list[list[float | list[float | _NUMBERS]]], costs=_NUMBERS)
    decision = _record(**get_type_hints(Decision) | {"front": _list(point)})
    term = _record(**_all("columns bins rows", list[int]), parts=list[list[int]], ordered=int, sign=int)
    return TypeAdapter(
        _record(schema=Schema, decision=decision, layout=_record(terms=_list(term)), learner=str, sites=_TEXTS | None)
    )


def misfit(file: str, text: bytes) -> str | None:
    """The first field of this file that has the wrong type, as `test.by_group[0].rows`; None if there is none."""
    if adapter := {"model.json": _model, "summary.json": _summary}.get(file):
        try:
            adapter().validate_json(text, strict=True, context=Scope(dict, uses_column=lambda _: True))
        except ValidationError as error:
            # Each member of a union complains. The one that was meant is not the one that misses a field.
            first = min(error.errors(), key=lambda complaint: complaint["type"] == "missing")
            steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"]]
            return "".join(step for step in steps if not _TYPE_NAME.fullmatch(step)).removeprefix(".")
    return None
