"""The types of the fields in `model.json` and `summary.json`, so that a damaged one is named before it is used.

A field that is absent or not listed passes, since the formats differ in theirs.
"""

from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict


def _record(**types: Any) -> Any:
    return TypedDict("Record", types, total=False)  # type: ignore[operator]


def _all(names: str, kind: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


def _list(item: Any) -> Any:
    return list[item]


_TEXTS, _NUMBERS, _CLASSES = list[str], list[float], list[str | float | bool]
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
        **_all("true_positive_rate false_positive_rate auc calibration_error", float | None),
        **_all("dp_gap eo_gap eodds_gap conditional_gap dp_ratio", float | None),
        **_all("group site", str),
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
    site = _record(site=str, makeup=list[list[float | None]] | None, **_all("train validation test", float | None))
    summary = _record(
        **splits,
        **_all("sensitive groups warnings", _TEXTS),
        **_all("rounds seconds bytes_sent", float | None),
        fairness=str,
        classes=_CLASSES,
        limits=_list(_LIMIT),
        budget=_LIMIT,
        front=_list(_record(**splits, budget=float)),
        rule=_record(unconstrained=evaluation, changed=_list(changed)),
        sites=_list(site),
        privacy=_record(epsilon=float, delta=float, releases=_list(release)),
        advice=_record(cause=str, keys=dict) | None,
        versions=dict[str, str],
    )
    return TypeAdapter(summary)


@cache
def _model() -> TypeAdapter[Any]:
    notation = _record(type=str, percent=float, **_all("whole_up_to last_year", float | None))
    column = {"name": str, "column": str, "notation": notation | None}
    inputs = _record(
        **column,
        **_all("mean scale", float | None),
        categories=_TEXTS,
        edges=_NUMBERS,
        fill=float,
        flags_missing=bool,
        counts=_NUMBERS | None,
    )
    attribute = _record(
        **column, parts=_TEXTS, members=dict[str, int], rest=int | None, cuts=_NUMBERS, intervals=list[int] | None
    )
    backbone = _record(name=str, digest=str, mean=_NUMBERS, scale=float)
    schema = _record(
        **_all("site sheet", str | None),
        source=str,
        header=_TEXTS,
        noisy_rows=float | None,
        outcome=_record(**column, classes=_CLASSES, keys=list[_TEXTS], comparison=list | None),
        grouping=_record(attributes=_list(attribute), intersections=list[list[int]]),
        inputs=_list(inputs),
        pictures=_record(column=str, size=int, levels=dict[str, _NUMBERS] | None, backbone=backbone | None) | None,
    )
    decision = _record(
        **_all("solved_on sites notes constant", _TEXTS),
        threshold=float,
        budget=float | None,
        kind=str,
        front=_list(_record(budget=float, gains=list[list[float | list[float | _NUMBERS]]])),
        limits=_list(_LIMIT),
    )
    return TypeAdapter(_record(sites=_TEXTS | None, decision=decision, schema=schema))


def misfit(file: str, content: Any) -> str | None:
    """The first field of this file that has the wrong type, as `test.by_group[0].rows`; None if there is none."""
    if adapter := {"model.json": _model, "summary.json": _summary}.get(file):
        try:
            adapter().validate_python(content, strict=True)
        except ValidationError as error:
            return _place(content, error.errors()[0]["loc"]).removeprefix(".")
    return None


def _place(value: Any, steps: tuple[int | str, ...]) -> str:
    """Within a union, pydantic's steps go on with the name of a type, which is no place in the file."""
    if steps and (steps[0] in value if isinstance(value, dict) else isinstance(steps[0], int)):
        step = steps[0]
        return (f".{step}" if isinstance(step, str) else f"[{step}]") + _place(value[step], steps[1:])
    return ""
