"""The types of the fields in `model.json` and `summary.json`, so that a damaged one is named before it is used.

A shape is a type, `[shape]` for a list, a dict of shapes by field, or a tuple of shapes of which one must fit. The
field `*` stands for any name. A field that is absent or not listed passes, since the formats differ in theirs.
"""

from types import NoneType
from typing import Any

_NUMBER = int | float
_FIGURE = _NUMBER | None
_CLASSES = [str | _NUMBER]


def _all(names: str, shape: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), shape)


_LIMIT = _all("kind figure verdict message", str) | {"limit": _NUMBER, "attribute": str | None, "exempt": [str]}
_LIMIT |= {"value": _FIGURE, "solved_on": [str], "interval": ([_NUMBER], NoneType)}

_EVALUATION: dict[str, Any] = {
    **_all("rows positives accuracy balanced_accuracy selection_rate true_positive_rate false_positive_rate", _FIGURE),
    **_all("dp_gap eo_gap eodds_gap dp_ratio auc calibration_error", _FIGURE),
    **_all("group site", str),
    "intervals": {"*": ([_NUMBER], NoneType)},
    "undefined": {"*": str},
    "calibration": ([{"*": _FIGURE}], NoneType),
    "limits": [_LIMIT],
}
_EVALUATION |= _all("by_group by_site by_class", [_EVALUATION]) | {"by_attribute": {"*": _EVALUATION}}
_SPLITS = _all("validation test", (_EVALUATION, NoneType))
_RELEASE = _all("name about", str) | _all("times sensitivity noise share", _NUMBER)

SUMMARY_SHAPE = {
    **_SPLITS,
    **_all("sensitive groups warnings", [str]),
    **_all("rounds seconds bytes_sent", _FIGURE),
    "fairness": str,
    "classes": _CLASSES,
    "limits": [_LIMIT],
    "budget": _LIMIT,
    "front": [_SPLITS | {"budget": _NUMBER}],
    "rule": {"unconstrained": _EVALUATION, "changed": [{"group": str, "*": _NUMBER}]},
    "sites": [{"site": str, "makeup": ([[_FIGURE]], NoneType), **_all("train validation test", _FIGURE)}],
    "privacy": _all("epsilon delta", _NUMBER) | {"releases": [_RELEASE]},
    "advice": ({"cause": str, "keys": dict}, NoneType),
    "versions": {"*": str},
}

_NOTATION = ({"type": str, "percent": _NUMBER, **_all("whole_up_to last_year", _FIGURE)}, NoneType)
_COLUMN = {"name": str, "column": str, "notation": _NOTATION}
_INPUT = _COLUMN | {"categories": [str], "edges": [_NUMBER], "fill": _NUMBER, "flags_missing": bool}
_INPUT |= _all("mean scale", _FIGURE) | {"counts": ([_NUMBER], NoneType)}
_ATTRIBUTE = _COLUMN | {"parts": [str], "members": {"*": int}, "rest": int | None, "cuts": [_NUMBER]}
_ATTRIBUTE |= {"intervals": ([int], NoneType)}
_BACKBONE = _all("name digest", str) | {"mean": [_NUMBER], "scale": _NUMBER}
_PICTURES = {"column": str, "size": int, "levels": ({"*": [_NUMBER]}, NoneType), "backbone": (_BACKBONE, NoneType)}

MODEL_SHAPE = {
    "sites": ([str], NoneType),
    "decision": {
        **_all("solved_on sites notes constant", [str]),
        "threshold": _NUMBER,
        "budget": _FIGURE,
        "kind": str,
        "front": [{"budget": _NUMBER, "gains": [[(_NUMBER, [(_NUMBER, [_NUMBER])])]]}],
        "limits": [_LIMIT],
    },
    "schema": {
        **_all("site sheet", str | None),
        "source": str,
        "header": [str],
        "noisy_rows": _FIGURE,
        "outcome": _COLUMN | {"classes": _CLASSES, "keys": [[str]], "comparison": list | None},
        "grouping": {"attributes": [_ATTRIBUTE], "intersections": [[int]]},
        "inputs": [_INPUT],
        "pictures": (_PICTURES, NoneType),
    },
}


def misfit(value: Any, shape: Any, place: str = "") -> str | None:
    """The first field that does not have its shape, as `test.by_group[0].rows`; None if all do."""
    if isinstance(shape, tuple):
        places = [misfit(value, option, place) for option in shape]
        return None if None in places else max(map(str, places), key=len)
    if isinstance(shape, list) and isinstance(value, list):
        inner = (misfit(item, shape[0], f"{place}[{number}]") for number, item in enumerate(value))
    elif isinstance(shape, dict) and isinstance(value, dict):
        prefix, other = place and f"{place}.", shape.get("*", object)
        inner = (misfit(item, shape.get(name, other), prefix + name) for name, item in value.items())
    else:
        return place if isinstance(shape, list | dict) or not isinstance(value, shape) else None
    return next(filter(None, inner), None)
