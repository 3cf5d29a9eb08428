"""Why a run's decisions are of no use or missed their limit, and the keys to try next."""

import math
from collections.abc import Mapping
from statistics import mean
from typing import Any, TypedDict

from afed_lightning.config import Config
from afed_lightning.config.methods import DEFAULT_GAP, AFedConfig, PostProcessingConfig
from afed_lightning.metrics.limits import KEYS, meets, why_constant

#: With no limit named, a gap is taken as missed when all of its interval lies above this.
_WIDE_GAP = 0.05
#: A threshold is wrong for the outcome if it predicts a class for under this share of as many rows as have it.
_TOO_FEW = 0.25
#: A class with a smaller share of the rows is rare enough to explain that.
_RARE = 0.2
#: A network whose scores are no better than chance after fewer rounds than this may only need more.
_FEW_ROUNDS = 50
#: Decisions are clearly useful when all of their balanced accuracy's interval lies this far above chance.
_CLEAR = 0.02

Summary = Mapping[str, Any]


class Advice(TypedDict):
    cause: str
    #: The dotted keys to change.
    keys: dict[str, Any]


def advise(config: Config, summary: Summary, history: list[dict[str, Any]]) -> Advice | None:
    """The cause of a finished run's trouble and its remedy, or None if it has no trouble that a setting would end."""
    settings, classes = config.method, len(summary["classes"])
    failed = [limit for limit in summary.get("limits", []) if limit["verdict"] in ("missed", "constant")]
    useless = summary["collapsed"] or any(limit["verdict"] == "constant" for limit in failed)
    ruled = isinstance(settings, PostProcessingConfig)
    penalised = settings.trade_off is not None and bool(settings.closes) and not ruled

    # Small validation splits may lack a rare class.
    split = "validation" if summary["validation"]["balanced_accuracy"] is not None else "test"
    larger = max(summary["validation"], summary["test"], key=lambda evaluation: evaluation["rows"])
    plain = summary["rule"]["unconstrained"] if "rule" in summary and summary["test"]["rows"] else larger
    auc = summary[split]["intervals"]["auc"]
    ranks = not auc or auc[0] > 0.5 or (summary["test"]["intervals"]["auc"] or auc)[0] > 0.5
    # A penalty, or a private run's rule, also selects few rows. Only a rare outcome then puts it down to the threshold.
    unaffected = not penalised and ("rule" in summary or "budget" not in summary)
    threshold = _for_the_threshold(config, plain, useless, unaffected) if classes == 2 else None

    if threshold and ranks:
        return threshold
    if penalised:
        advice = _for_a_penalty(config, summary, history, failed, useless)
        return advice and {"cause": advice["cause"], "keys": advice["keys"] | (threshold["keys"] if threshold else {})}
    if useless and not ranks:
        too_short = settings.learner == "neural" and config.train.rounds < _FEW_ROUNDS
        cause = f"The scores are no better than chance after only {config.train.rounds} rounds."
        return {"cause": cause, "keys": {"train.rounds": 4 * _FEW_ROUNDS}} if too_short else None
    if useless and unaffected and plain["rows"] and why_constant(plain, classes):
        rare = classes > 2 and config.train.class_weight != "balanced"
        return (
            {"cause": "One class outweighs the others.", "keys": {"train.class_weight": "balanced"}} if rare else None
        )
    if not failed or not ruled or settings.personal:
        return None
    return _loosen(summary, failed, split) if useless else _for_a_miss(config, summary, failed)


def _for_the_threshold(config: Config, plain: Summary, useless: bool, unaffected: bool) -> Advice | None:
    """`plain` is the metrics at the plain threshold, which are `unaffected` if nothing else has shaped them."""
    rate, selected = plain.get("base_rate"), plain["selection_rate"]
    chosen = config.decision.threshold != type(config.decision).threshold or config.train.class_weight != 1
    if rate in (None, 0, 1) or config.decision.share is not None or (chosen and not useless):
        return None
    # Where the plain threshold's own decisions are not known, any shortfall on a useless model counts.
    too_few = 1 if useless and not unaffected else _TOO_FEW
    lopsided = selected < too_few * rate if selected < 0.5 else useless and 1 - selected < too_few * (1 - rate)
    if not lopsided or not (unaffected or min(rate, 1 - rate) < _RARE):
        return None
    share = float(f"{rate:.2g}") if rate < 0.5 else round(1 - float(f"{1 - rate:.2g}"), 9)
    return {
        "cause": f"{rate:.1%} of rows have the label, but {selected:.1%} score above the threshold of "
        f"{config.decision.threshold:g}. Select as many as have it, or as many as you can act on.",
        "keys": {"decision.share": share},
    }


def _for_a_penalty(
    config: Config, summary: Summary, history: list[dict[str, Any]], failed: list[dict[str, Any]], useless: bool
) -> Advice | None:
    """Post-processing does what a penalty could not."""
    settings = config.method
    name, budget = f"{settings.fairness}_gap", getattr(settings, "budget", None)
    interval = summary["validation"]["intervals"][name]
    if useless:
        cause = "The penalty closed the gap by leaving decisions that are no more use than a constant."
    elif isinstance(settings, AFedConfig) and budget is not None and failed:
        cause = _why_not_steered(settings, failed[0], history)
    elif budget is None and interval and interval[0] > _WIDE_GAP:
        cause = (
            f"A {name} of {summary['validation'][name]:.3f} remains. Compare stronger settings with `afed sweep`, "
            "or name the gap."
        )
    else:
        return None
    keys = {"method.name": "budget", "method.budget": DEFAULT_GAP if budget is None else budget}
    return {"cause": cause, "keys": keys}


def _why_not_steered(settings: AFedConfig, limit: dict[str, Any], history: list[dict[str, Any]]) -> str:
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


def _for_a_miss(config: Config, summary: Summary, failed: list[dict[str, Any]]) -> Advice | None:
    """After post-processing, which met the limits on the rows that it was solved on."""
    if getattr(config.method, "folds", None) == 1 and "privacy" not in summary:
        cause = "With one model, the rule rests on rows that it has learnt, or on the few validation rows."
        return {"cause": cause, "keys": {"method.folds": 3}}
    # The margin of a confidence is about as wide as the interval would be on the training rows.
    training_rows = sum(site["train"] or 0 for site in summary["sites"]) or summary["test"]["rows"]
    scale, intervals = math.sqrt(summary["test"]["rows"] / training_rows) / 2, (limit["interval"] for limit in failed)
    within_margin = all(
        min(abs(low - limit["limit"]), abs(high - limit["limit"])) < scale * (high - low)
        for limit, (low, high) in zip(failed, intervals, strict=True)
    )
    if within_margin and getattr(config.method, "confidence", None) is None:
        cause = "The rule aims at the limit itself, so new rows fall on either side of it."
        return {"cause": cause, "keys": {"method.confidence": 0.9}}
    tighter = {f"method.{KEYS[limit['kind']]}": round(2 * limit["limit"] - limit["value"], 3) for limit in failed}
    if not all(0 < value < 1 for value in tighter.values()):
        return None
    cause = "The test rows differ from the training rows. To keep such rows within the limit, aim further inside it."
    return {"cause": cause, "keys": tighter}


def _loosen(summary: Summary, failed: list[dict[str, Any]], split: str) -> Advice:
    """For the front's own limit, its tightest value that leaves clearly useful decisions. Other limits go halfway."""
    keys, chance = {}, 1 / len(summary["classes"])
    for limit in failed:
        kind, value = limit["kind"], limit["limit"]
        useful = (
            point["budget"]
            for point in (summary["front"] if kind == summary["budget"]["kind"] else [])
            if not meets(point["budget"], value, kind)
            and not point[split]["collapsed"]
            and (point[split]["intervals"]["balanced_accuracy"] or [0])[0] > chance + _CLEAR
        )
        halfway = round(value / 2 if kind == "ratio" else min(max(2 * value, 0.1), 1), 3)
        keys[f"method.{KEYS[kind]}"] = next(useful, halfway)
    return {"cause": "The inputs tell little of the label beyond what they tell of the group.", "keys": keys}
