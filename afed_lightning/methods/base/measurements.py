"""The measurements that the loop and several methods ask of the sites."""

from afed_lightning.methods.base.protocol import Bins, Question, Scored
from afed_lightning.metrics.scores import BINS, score_bin
from afed_lightning.models.decision import Decision
from afed_lightning.models.networks import Networks


def predictions(decision: Decision) -> Question:
    """`counts` by [group, label, prediction]."""
    return lambda nets, rows: {"counts": Bins(decision.select(nets, rows.z, rows.logit).long(), 2)}


def scores(nets: Networks, rows: Scored) -> dict[str, Bins]:
    """`histogram` of the scores by [group, label, bin]."""
    return {"histogram": Bins(score_bin(rows.logit), BINS)}
