"""Why a run missed its gap, and the keys to try next."""

from statistics import mean
from typing import Any, TypedDict

from afed_lightning.config import Config, MethodConfig
from afed_lightning.config.methods import DEFAULT_GAP, AFedConfig, BudgetConfig
from afed_lightning.metrics.limits import KEYS, meets

#: With no limit named, a gap is taken as missed when all of its interval lies above this.
_WIDE_GAP = 0.05


class Advice(TypedDict):
    cause: str
    #: The dotted keys to change.
    keys: dict[str, Any]


def advise(config: Config | MethodConfig, summary: dict[str, Any], history: list[dict[str, Any]]) -> Advice | None:
    settings = getattr(config, "method", config)
    failed = [limit for limit in summary.get("limits", []) if limit["verdict"] in ("missed", "constant")]
    if isinstance(settings, BudgetConfig):
        return _for_a_rule(settings, summary, failed) if failed else None
    if not settings.trade_off:
        return None
    name, budget = f"{settings.fairness}_gap", getattr(settings, "budget", None)
    interval = summary["validation"]["intervals"][name]
    if summary["collapsed"]:
        cause = "The model closed the gap by giving nearly everyone one prediction."
    elif isinstance(settings, AFedConfig) and budget is not None and failed:
        cause = _for_a_penalty(settings, failed[0], history)
    elif budget is None and interval and interval[0] > _WIDE_GAP:
        cause = (
            f"A {name} of {summary['validation'][name]:.3f} remains. Compare stronger settings with `afed sweep`, "
            "or name the gap."
        )
    else:
        return None
    return {
        "cause": cause,
        "keys": {"method.name": "budget", "method.budget": DEFAULT_GAP if budget is None else budget},
    }


def _for_a_penalty(settings: AFedConfig, limit: dict[str, Any], history: list[dict[str, Any]]) -> str:
    steered = [record for record in history[-len(history) // 5 :] if "steered_gap" in record]
    if settings.lam is not None or not steered:
        return f"λ was not steered toward {limit['limit']:g}, since method.lam fixed it."
    gap = mean(record["steered_gap"] for record in steered)
    opening = f"In the last rounds the gap on training rows was about {gap:.2f}"
    if gap < (limit["limit"] + limit["value"]) / 2:
        return f"{opening}, so the model is fairer on the rows that it has learnt than on new ones."
    if any(record.get("backing_off") for record in history):
        return f"{opening}: λ was held back, because a stronger penalty gave most rows one prediction."
    return f"{opening}: the penalty had not closed it when the rounds ran out."


def _for_a_rule(settings: BudgetConfig, summary: dict[str, Any], failed: list[dict[str, Any]]) -> Advice:
    if failed[0]["verdict"] == "constant":
        return {
            "cause": "The inputs tell little of the label beyond what they tell of the group.",
            "keys": _looser(summary, failed),
        }
    if settings.folds == 1 and "privacy" not in summary:
        cause = "With one model, the rule rests on rows that it has learnt, or on the few validation rows."
        return {"cause": cause, "keys": {"method.folds": 3}}
    if settings.confidence is None:
        cause = "The rule aims at the limit itself, so new rows fall on either side of it."
        return {"cause": cause, "keys": {"method.confidence": 0.9}}
    tighter = {
        f"method.{KEYS[own['kind']]}": round(min(max(2 * own["limit"] - own["value"], 0), 1), 3) for own in failed
    }
    return {
        "cause": "The test rows differ from the training rows by more than the promise allowed for.",
        "keys": tighter,
    }


def _looser(summary: dict[str, Any], failed: list[dict[str, Any]]) -> dict[str, float]:
    """For the front's own limit, its tightest value that is met by more than a constant. Other limits go halfway."""
    keys = {}
    for limit in failed:
        kind, value = limit["kind"], limit["limit"]
        front = summary["front"] if kind == summary["budget"]["kind"] else []
        useful = (
            point["budget"]
            for point in front
            if not point["validation"]["collapsed"] and not meets(point["budget"], value, kind)
        )
        keys[f"method.{KEYS[kind]}"] = next(
            useful, round(value / 2 if kind == "ratio" else min(max(2 * value, 0.1), 1), 3)
        )
    return keys
