"""The server's half of a scorecard without differential privacy: Newton's method, the pairs and the limits."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from afed_lightning.config import Config
from afed_lightning.data.dataset import DataProfile
from afed_lightning.errors import InputError
from afed_lightning.fairness.constraints import Sample
from afed_lightning.fairness.decision import Decision
from afed_lightning.fairness.postprocessing import PostProcessing, at_share
from afed_lightning.federation.loop import RoundOutcome, State, unreached
from afed_lightning.federation.requests import Request, Response
from afed_lightning.federation.transport import Transport
from afed_lightning.learners.additive import site
from afed_lightning.learners.additive.layout import MOST_UNKNOWNS, ROWS_PER_CELL, Layout, Term, coarse, pair
from afed_lightning.learners.additive.newton import Posterior, Prior, newton_step, pair_evidence
from afed_lightning.learners.additive.scorecard import Scorecard, costs_of, plain_threshold, share_for_rare
from afed_lightning.learners.base import Server
from afed_lightning.learners.evaluation import HELD_OUT, axes_of
from afed_lightning.learners.user_metrics import request_metrics
from afed_lightning.metrics.confusion import ConfusionCounts
from afed_lightning.metrics.evaluation import overall
from afed_lightning.metrics.rates import point_estimates
from afed_lightning.metrics.scores import EDGES, threshold_for

#: A full Newton step can overshoot, as with a rare outcome and strong indicators. These lengths are compared.
_LENGTHS = np.array([1, 0.5, 0.25, 0.1])
#: The Newton decrement, over the loss, below which the pairs are chosen, and below which the next step is the last.
_ROUGH, _CONVERGED = 0.02, 0.002
_LEAST_EVIDENCE = 3.0
_REFITTING_STEPS = 2
#: With fewer training rows than this for each cell, the directions fit them better than they would new rows.
_ROWS_TO_TRUST = 25
_WITHOUT = (
    "Each line is the scorecard with no limit and one column left out, on the training rows. The other columns' points "
    "were fitted again in a few steps, with the same bins and pairs. Train with data.drop to confirm a choice."
)


class _Fit(NamedTuple):
    """The state between rounds."""

    #: u, and the step from it that the next round will try.
    unknowns: np.ndarray
    step: np.ndarray
    precision: np.ndarray
    #: Whether pairs are still to be chosen.
    wants_pairs: np.ndarray
    #: H from the last round. It is empty until the fit has converged.
    last_hessian: np.ndarray


class ScorecardServer(Server):
    """Each round is one exchange and one Newton step. `train.rounds` is only a cap."""

    def __init__(self, config: Config, profile: DataProfile, transport: Transport, metrics: Mapping[str, Any]) -> None:
        super().__init__(config, profile, transport)
        self._metrics = metrics
        self.schema, self._by_label = profile.schema, profile.totals[0].sum(0)
        self._rows = int(self._by_label.sum())
        self._adopt(Layout.of(self.schema, config))
        self._coarse = coarse(self.schema, config.data.min_count)
        self._check_size()
        unknowns = np.eye(1, len(self.prior.group))[0] * math.log(self._by_label[1] / self._by_label[0])
        wants_pairs = np.array(config.model.pairs > 0 and not self.layout.features)
        self.fit = _Fit(unknowns, 0 * unknowns, self.prior.start, wants_pairs, np.empty(0))
        self._report: dict[str, Any] = {}
        # One thread by default: the result then repeats bit for bit, and a busy core cannot stall the others.
        self._threads = partial(ThreadpoolController().limit, limits=config.train.threads or 1)
        if transport.processes > 1:
            owners = self.assign(dict(zip(self.sites, profile.sizes.tolist(), strict=True)))
            transport.broadcast(site.ADOPT_OWNERS, {"owners": owners})

    @property
    def done(self) -> bool:
        return self.fit.last_hessian.size > 0 or super().done

    def step(self, sampled: list[int]) -> RoundOutcome:
        with self._threads():
            return self._step()

    def post_process(self) -> Decision:
        with self._threads():
            return self._post_process()

    def _step(self) -> RoundOutcome:
        fit = self.fit
        trials = fit.unknowns[:, None] + np.outer(fit.step, _LENGTHS)
        points = self.prior.points(trials)
        sums = self._newton_sums(points)
        outcome = RoundOutcome(self._record(points[:, 0], sums), unreached(self.transport))
        best = np.argmin(sums["loss"] + self.prior.penalty(trials, fit.precision))
        if best > 0:
            self.fit = fit._replace(step=_LENGTHS[best] * fit.step)
        else:
            step, precision, decrement = newton_step(
                self.prior, sums["hessian"], sums["gradient"][:, 0], trials[:, 0], fit.precision
            )
            self.fit = fit._replace(unknowns=trials[:, 0], step=step, precision=precision)
            # Where the labels can be separated, the loss itself goes to 0.
            progress = decrement / max(sums["loss"][0], 1 / _CONVERGED)
            added = bool(fit.wants_pairs) and progress < _ROUGH and self._add_pairs()
            if progress < _CONVERGED and not added:
                self.fit = self.fit._replace(unknowns=trials[:, 0] + step, last_hessian=sums["hessian"])
        return outcome

    def _record(self, risk: np.ndarray, sums: Response) -> dict[str, Any]:
        """For the history: the table that this round tried, at the plain threshold."""
        metrics: dict[str, Any] = point_estimates(sums["validation"])
        if self._metrics:
            self.transport.broadcast(site.ADOPT_POINTS, {"risk": risk, "directions": np.empty((len(risk), 0))})
            metrics |= request_metrics(self.transport, self._metrics, "validation", Decision())
        record = {f"validation_{name}": value for name, value in metrics.items()}
        return record | {"loss": float(sums["loss"][0] / self._rows), "cells": len(risk)}

    def state(self) -> State:
        pairs = {
            f"{number}.{name}": np.array(getattr(term, name))
            for number, term in enumerate(self.layout.pairs)
            for name in ("columns", "bins", "rows")
        }
        return {"fit": self.fit._asdict(), "pairs": pairs}

    def restore(self, state: State) -> None:
        self.fit, stored, pairs = _Fit(**state["fit"]), state.get("pairs", {}), []
        for number in range(len(stored) // 3):
            columns, bins, rows = (stored[f"{number}.{name}"].tolist() for name in ("columns", "bins", "rows"))
            pairs.append(Term(columns, [self._coarse[column].parts[0] for column in columns], bins, rows))
        if pairs:
            self._adopt_pairs(pairs)

    def _post_process(self) -> Decision:
        risk = self.prior.points(self.fit.unknowns)
        if self.layout.base and risk[1] <= 0:
            raise InputError(
                f"Higher scores in model.base {self.config.model.base!r} do not go with the label "
                f"{self.schema.classes[1]!r}. Name the label that they predict in data.positive, or negate them."
            )
        # Rounding leaves steps of about -1e-8 in a monotone column.
        risk = self.layout.monotone(risk[:, None])[:, 0]
        hessian = self.fit.last_hessian
        if not hessian.size:
            self.warnings.append(f"The fit had not converged after {self.round} rounds. Raise train.rounds.")
            hessian = self._newton_sums(risk[:, None])["hessian"]
        posterior = Posterior(self.prior, self.prior.information(hessian), self.fit.precision)
        errors = np.sqrt(posterior.covariance().diagonal())
        self.scorecard = Scorecard(self.layout, risk, np.empty((len(risk), 0)), errors)

        decision = self._plain_decision()
        if self.schema.inputs and not self.layout.base:
            self._report["without"] = self._without(posterior, decision)
        if self.schema.groups:
            decision = self._limited(decision, posterior)
        self.transport.broadcast(site.ADOPT_POINTS, {"risk": risk, "directions": self.scorecard.directions})
        if metrics := self._metrics:
            self._report["metrics"] = {
                split: request_metrics(self.transport, metrics, split, decision) for split in HELD_OUT
            }
        return decision

    def saved(self, decision: Decision) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.scorecard.saved()

    def report(self) -> dict[str, Any]:
        return self._report

    def _adopt(self, layout: Layout) -> None:
        self.layout, self.prior = layout, Prior.of(layout, base_alone=bool(layout.base))

    def _adopt_pairs(self, pairs: list[Term]) -> None:
        self._adopt(self.layout.with_pairs(pairs))
        self.transport.broadcast(site.ADOPT_PAIRS, {"pairs": [{"columns": p.columns, "bins": p.bins} for p in pairs]})

    def _check_size(self) -> None:
        """With more cells, the sums that leave the sites could give single rows away."""
        if ROWS_PER_CELL * self.layout.occupied <= self._rows:
            return
        problem = (
            f"Even with the fewest bins the scorecard has {self.layout.occupied:,} cells, which is more than a third "
            f"of its {self._rows:,} training rows"
        )
        if not self.transport.simulated:
            raise InputError(f"{problem}, so its sums would show too much. Use data.drop, or method.name budget.")
        self.warnings.append(f"{problem}. Its points are rough, and real sites would not fit it.")

    def _request(self, request: Request, **arguments: Any) -> Response:
        response = self.transport.request(request, arguments)
        present = len(self.sites) - len(self.transport.absent)
        self.bytes_sent += present * sum(value.nbytes for value in response.values())
        return response

    def _newton_sums(self, points: np.ndarray) -> Response:
        sums, hessian = self._request(site.NEWTON_SUMS, points=points), np.zeros((len(points), len(points)))
        upper = np.tri(len(points), dtype=bool).T
        hessian[upper] = hessian.T[upper] = sums["hessian"]
        return sums | {"hessian": hessian}

    def _add_pairs(self) -> bool:
        """Add the pairs that best explain what the columns alone leave, and say whether there were any.

        A monotone column joins no pair, since the pair's points could undo its order.
        """
        fit = self.fit = self.fit._replace(wants_pairs=np.array(False))
        points = self.prior.points(fit.unknowns + fit.step)
        strength = {term.columns[0]: term.rows @ points[span] ** 2 for term, span in self.layout if not term.sign}
        strongest = sorted(strength, key=lambda column: -strength[column])[: site.PAIR_CANDIDATES]
        columns = [column for column in sorted(strongest) if np.count_nonzero(self._coarse[column].rows) > 1]
        if len(columns) < 2:
            return False
        sums = self._request(site.PAIR_SUMS, points=points, columns=columns)
        ranked, cells = [], slice(0, 0)
        for first, second in combinations([self._coarse[column] for column in columns], 2):
            cells = slice(cells.stop, cells.stop + len(first.rows) * len(second.rows))
            term = pair(first, second, sums["rows"][cells], self.config.data.min_count)
            evidence = pair_evidence(*(np.bincount(term.bins, sums[name][cells]) for name in ("residuals", "weights")))
            ranked.append((evidence, term))

        room = min(self._rows // ROWS_PER_CELL - self.layout.occupied, MOST_UNKNOWNS - len(fit.unknowns))
        pairs: list[Term] = []
        for evidence, term in sorted(ranked, key=lambda entry: -entry[0]):
            if evidence > _LEAST_EVIDENCE and len(pairs) < self.config.model.pairs and len(term.rows) <= room:
                pairs.append(term)
                room -= len(term.rows)
        if pairs:
            self._adopt_pairs(pairs)
            # The pairs' unknowns and groups come after all the others.
            unknowns, step = (np.pad(u, (0, len(self.prior.group) - len(u))) for u in (fit.unknowns, fit.step))
            precision = np.append(fit.precision, self.prior.start[len(fit.precision) :])
            self.fit = fit._replace(unknowns=unknowns, step=step, precision=precision)
        return bool(pairs)

    def _plain_decision(self) -> Decision:
        """The threshold on the risk where there is no limit."""
        histogram = self._request(site.COUNT_SCORES, points=self.scorecard.risk[:, None])["histogram"][0]
        middles, rate = (EDGES[:-1] + EDGES[1:]) / 2, self._by_label[1] / self._rows
        if self.schema.weight:
            # The risk is calibrated, so its mean is the share of the rows' weight that has the label.
            rate = np.average(middles, weights=histogram)
        threshold = plain_threshold(self.config, self._rows * np.array([1 - rate, rate]))
        share, notes = self.config.decision.share, list[str]()
        if share is None:
            share, notes = share_for_rare(self.config, np.average(middles > threshold, weights=histogram), float(rate))
        if share is None:
            return Decision(threshold)

        def selected(threshold: float) -> float:
            counts = self._count(threshold, np.empty((1, 0)))
            return float(counts[..., 1].sum() / counts.sum())

        decision = at_share(share, histogram, selected)
        return replace(decision, notes=[*notes, *decision.notes])

    def _count(self, threshold: float, costs: np.ndarray, leave_out: bool = False) -> np.ndarray:
        """[candidates, strata, groups + 1, label, prediction], for `costs` [candidates, kinds] in log-odds."""
        points, mix = self.scorecard.basis, self.scorecard.mix(threshold, costs)
        return self._request(site.COUNT_CANDIDATES, points=points, mix=mix, leave_out=leave_out)["counts"]

    def _limited(self, plain: Decision, posterior: Posterior) -> Decision:
        """Fit a direction for each kind of row, among the rows near the threshold, and solve the front along them."""
        margin = self.scorecard.decision_points([plain])
        if plain.threshold != 0.5 or self.layout.base:
            prior = Prior.of(self.layout)
            precision = prior.start if self.layout.base else self.fit.precision
            posterior = Posterior(prior, prior.information(self._newton_sums(margin)["hessian"]), precision)
        sums = self._request(site.GROUP_SUMS, points=margin[:, 0])
        rows, weights, squares, unit_rows = sums["moments"]
        self.scorecard = replace(
            self.scorecard,
            directions=posterior.regressions(sums["by_bin"].reshape(len(margin), -1)),
            # Unequal weights leave fewer effective rows (Kish's design effect).
            errors=np.asarray(self.scorecard.errors) * math.sqrt(squares.sum() / weights.sum()),
        )
        leave_out = self._rows < _ROWS_TO_TRUST * len(self.layout)
        if leave_out:
            arguments = {"points": margin[:, 0], "covariance": posterior.covariance()}
            self.transport.broadcast(site.ADOPT_COVARIANCE, arguments)
        sample = Sample(rows, weights, squares, unit_rows.sum() / rows.sum())
        search = PostProcessing(
            self.config,
            self.schema.grouping,
            self.sites,
            sample,
            threshold=plain.threshold,
            share=plain.share,
            strata=self.schema.control is not None,
        )
        decision = search.solve(
            lambda gains: self._count(search.threshold, costs_of(search, gains), leave_out),
            lambda gains: Scorecard.stored(search, gains),
        )
        return replace(decision, notes=list(dict.fromkeys([*plain.notes, *decision.notes])))

    def _refitted(self, posterior: Posterior, left_out: list[np.ndarray]) -> np.ndarray:
        """u [unknowns, models] with each mask's entries at 0, by Newton steps that keep the whole model's Hessian."""
        prior, precision = self.prior, self.fit.precision

        def restricted(unknowns: np.ndarray) -> np.ndarray:
            return np.column_stack(list(map(posterior.without, unknowns.T, left_out)))

        best = trial = restricted(np.tile(self.fit.unknowns, (len(left_out), 1)).T)
        least = np.full(len(left_out), np.inf)
        for _ in range(1 + _REFITTING_STEPS):
            sums = self._request(site.GRADIENT_SUMS, points=prior.points(trial))
            loss = sums["loss"] + prior.penalty(trial, precision)
            step = posterior.solve(prior.pulled_back(sums["gradient"]) - precision[prior.group, None] * trial)
            # A step that raised the loss is halved.
            better = loss < least
            best, least = np.where(better, trial, best), np.minimum(loss, least)
            trial = restricted(np.where(better, trial + step, (trial + best) / 2))
        return best

    def _without(self, posterior: Posterior, plain: Decision) -> dict[str, Any]:
        """What leaving out each column would do to accuracy and gap, at the same threshold or the same share."""
        unknowns, columns = self.fit.unknowns, range(len(self.schema.inputs))
        terms = [[i for i, term in enumerate(self.layout.terms) if column in term.columns] for column in columns]
        refitted = self._refitted(posterior, [np.isin(self.prior.term, numbers) for numbers in terms])
        points = self.layout.monotone(self.prior.points(np.column_stack([unknowns, refitted])))
        thresholds = np.full(points.shape[1], plain.threshold)
        if plain.share is not None:
            histograms = self._request(site.COUNT_SCORES, points=points[:, 1:])["histogram"]
            thresholds[1:] = [threshold_for(plain.share, histogram) for histogram in histograms]
        points[0] -= np.log(thresholds / (1 - thresholds))
        counts = self._request(site.COUNT_CANDIDATES, points=points, mix=np.eye(len(thresholds)))["counts"].sum(1)

        axes, lines = axes_of(self.schema), []
        for name, table in zip([None, *(column.name for column in self.schema.inputs)], counts, strict=True):
            metrics = overall(ConfusionCounts.of(table, self.schema.groups), axes)
            shown = {key: metrics.get(key) for key in ("accuracy", "precision", "selection_rate")}
            lines.append({"column": name, **shown, "gap": metrics[f"{self.config.method.fairness}_gap"]})
        return {"split": "train", "message": _WITHOUT, "rows": lines}
