"""Deciding what each column is, and fitting its encoding to the training rows of all sites."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from afed_lightning.data import limits, requests
from afed_lightning.data.columns import quantiles
from afed_lightning.data.columns.context import SchemaContext
from afed_lightning.data.columns.encoding import Categorical, Input, Numeric, width_of
from afed_lightning.data.columns.ordering import in_order
from afed_lightning.data.columns.quantities import Cells, Quantity, Type, describe, infer_quantities
from afed_lightning.data.columns.sketch import sketched
from afed_lightning.data.columns.values import HashCounts, common_values, count_hashes
from afed_lightning.data.spelling import na_is_a_value, name_key
from afed_lightning.errors import InputError

ID_NAME = re.compile(r"(?i:(^|[ _.-])(id|uuid)$|^id[ _.-]|^(index|idx|key)$)|[a-z](Id|ID)$")
_IDENTIFIER, _FREE_TEXT = "an identifier", "an identifier or free text"
#: Fewer rows than this cannot tell an identifier from a column that just has no repeats.
ENOUGH_ROWS = 20
#: A column with an identifier's name is taken for codes up to this many values, and left out beyond.
MOST_NAMED_CODES = 50
#: Every bin gets noise of its own, so under differential privacy more than these do not pay.
_MOST_PRIVATE_BINS = 16


@dataclass
class Inference:
    """Infers all inputs together, in a number of exchanges that does not depend on how many there are."""

    context: SchemaContext
    #: The number of training rows.
    rows: int
    #: What each column that is no input is for, or why it is left out.
    roles: dict[str, str] = field(default_factory=dict)
    #: The columns in which the sites found that most rows have a value of their own. They are not hashed.
    _distinct: set[str] = field(default_factory=set)

    def inputs(self, names: list[str], reserved: list[str], base: str | None) -> list[Input]:
        """The encoding of each column that can be an input.

        Args:
            names: The columns to consider.
            reserved: The columns that may not be inputs, and nor may their copies.
            base: The one among `names` that `model.base` names. It must hold numbers.
        """
        context, data = self.context, self.context.data
        orders = {name_key(name): order for name, order in data.ordered.items()}
        uncut = set(data.sensitive) - _among(data.sensitive, data.cuts)
        codes = _among(names, [*data.categorical, *uncut, *(key for key, order in orders.items() if order)])
        declared, ordered = _among(names, [*data.continuous, base or ""]), _among(names, orders)
        described = [name for name in names if name in declared or not (name in codes or ID_NAME.search(name))]
        cells, names = self._inspect(names, described, reserved, codes | declared | ordered)
        # Plain numbers have their order already. Bands among them make the column one of categories.
        codes |= ordered - {name for name, kinds in cells.items() if kinds.type() and not kinds.codes}

        typed: dict[str, tuple[Type, Cells]] = {}
        for name, kinds in cells.items():
            if (name in declared or name not in codes) and (type := kinds.type(declared=name in declared)):
                typed[name] = type, kinds
            elif name in declared:
                key = "model.base" if name == base else "data.continuous"
                raise InputError(f"{key} names {name!r}, but no cell of it is a number or a date.")
        unhashed = typed.keys() | (self._distinct - codes)
        texts = count_hashes(context, [name for name in names if name not in unhashed], training=True)
        for name, kinds in cells.items():
            hashed = texts.get(name)
            many = not hashed or context.private or hashed.distinct > min(limits.CODES, hashed.filled / 2)
            if name not in typed and name not in codes and kinds.numbers_among_words and many and not data.format_1:
                typed[name] = "number", kinds
                texts.pop(name, None)

        fitted: dict[str, Input | str] = dict.fromkeys(names, _FREE_TEXT)
        fitted |= self._numeric(typed, declared | ordered) | self._categorical(texts, codes)
        for name, column in fitted.items():
            if isinstance(column, str):
                self._leave_out(name, column, {_IDENTIFIER: "continuous", _FREE_TEXT: "categorical"}.get(column))
            elif isinstance(column, Categorical) and name in ordered:
                fitted[name] = in_order(column, orders[name_key(name)], context.warnings)
        inputs = [column for column in fitted.values() if not isinstance(column, str)]
        if not inputs:
            reasons = "".join(f" {name!r} is {why}." for name, why in list(self.roles.items())[:5])
            raise InputError(f"No column is left to predict from.{reasons}{context.hidden_by_noise}")
        limits.check(width_of(inputs), limits.WIDTH, "inputs", "An encoded row", "Drop some columns.")
        return inputs

    def _inspect(
        self, names: list[str], described: list[str], reserved: list[str], wanted: set[str]
    ) -> tuple[dict[str, Cells], list[str]]:
        """How the `described` columns are written, and the names that are left without copies and row numbers.

        A copy is `sex.1` beside `sex`, or a column that repeats a reserved one cell by cell. `wanted` ones are kept.
        """
        context, data = self.context, self.context.data
        originals = {name_key(name): name for name in reserved}
        suspects = [] if data.format_1 else [name for name in names if name not in wanted]
        copied = {name: originals.get(re.sub(r"\.\d+$", "", name_key(name))) for name in suspects}
        if context.private or data.format_1:
            cells = describe(context, [name for name in described if not copied.get(name)], training=True)
        else:
            response = context.request(requests.INSPECT_COLUMNS, columns=names, described=described, originals=reserved)
            cells = {name: Cells(*response["kinds"][name].tolist()) for name in described}
            for name in suspects:
                if not (differs := response["differs"][name]).all():
                    copied[name] = [*reserved, re.sub(r"\.\d+$", "", name)][differs.argmin()]
            for name in [] if data.as_format else names:
                rows, distinct, numbered = response["identifies"][name]
                if rows >= ENOUGH_ROWS and distinct > rows / 2:
                    self._distinct.add(name)
                if numbered > rows / 2 and name in cells and name in suspects and not copied[name]:
                    self._leave_out(name, _IDENTIFIER, "continuous")
        for name, original in copied.items():
            if original:
                self._leave_out(name, f"a copy of {original!r}", "categorical")
        names = [name for name in names if name not in self.roles]
        return {name: cells[name] for name in names if name in cells}, names

    def _leave_out(self, name: str, reason: str, keeping_key: str | None) -> None:
        self.roles[name] = f"left out: {reason}"
        if keeping_key:
            advice = f"Naming it in data.{keeping_key} keeps it."
            self.context.warnings.append(f"{name!r} looks like {reason}, and is left out. {advice}")

    def _numeric(self, columns: Mapping[str, tuple[Type, Cells]], declared: set[str]) -> dict[str, Input | str]:
        context = self.context
        quantities = infer_quantities(context, columns, training=True)
        if context.data.format_1:
            histograms = sketched(context, {name: quantity.notation for name, quantity in quantities.items()})
        else:
            histograms = quantiles.histograms(context, quantities)
        return {name: self._fit_numbers(name, quantities[name], histograms[name], name in declared) for name in columns}

    def _fit_numbers(
        self, name: str, quantity: Quantity, histogram: quantiles.Histogram, declared: bool
    ) -> Numeric | str:
        """The column's encoding, or why it is left out."""
        context, data = self.context, self.context.data
        (low, high), gaps = histogram.span, histogram.gaps
        row_number = quantity.unrepeated >= ENOUGH_ROWS and high - low + 1 <= 1.1 * quantity.unrepeated
        if not declared and quantity.whole and row_number:
            return _IDENTIFIER
        values, counts = histogram.within_span()
        if not len(values):
            return "too thinly spread for privacy.epsilon" if context.private else "empty"
        if len(values) == 1 and not gaps:
            nearly = context.private or len(histogram.values) > 1
            return "the same in nearly every row" if nearly else "the same in every row"

        bins = min(data.bins, _MOST_PRIVATE_BINS) if context.private else data.bins
        edges = quantiles.bin_edges(values, counts, bins)
        median = float(quantiles.quantile(values, counts, 0.5))
        mean, scale = (histogram.mean, histogram.deviation or 1.0) if data.numeric == "standard" else (None, None)
        binned = np.bincount(np.searchsorted(edges, histogram.values, side="right"), histogram.counts, len(edges) + 1)
        tally = None if context.data.format_1 else [*binned.astype(int).tolist(), gaps]
        notation = quantity.up_to(max(-low, high))
        return Numeric(name, notation, edges.tolist(), median, bool(gaps), mean, scale, tally)

    def _categorical(self, columns: Mapping[str, HashCounts], declared: set[str]) -> dict[str, Input | str]:
        kept, reasons = {}, dict[str, Input | str]()
        for name, hashed in columns.items():
            most = MOST_NAMED_CODES if ID_NAME.search(name) else limits.CATEGORIES
            if name in self._distinct and not hashed.filled:
                reasons[name] = "an identifier, which no real site names"
                self.context.warnings.append(f"{name!r} looks like {reasons[name]}, and is left out.")
                continue
            if name in declared:
                limits.check(hashed.distinct, limits.CATEGORIES, "categories", repr(name), "Put it in data.drop.")
            elif (hashed.filled >= ENOUGH_ROWS and hashed.distinct > hashed.filled / 2) or hashed.distinct > most:
                reasons[name] = _FREE_TEXT
                continue
            kept[name] = hashed
        named = common_values(self.context, kept, training=True)
        return reasons | {name: self._fit_categories(name, hashed, named[name]) for name, hashed in kept.items()}

    def _fit_categories(self, name: str, hashed: HashCounts, named: Counter[str]) -> Categorical | str:
        context, fewest = self.context, self.context.data.min_count
        limits.check(len(named), limits.CATEGORIES, "categories", repr(name), "Put it in data.drop.")
        na = 0 if na_is_a_value(name, named) else named.pop("na", 0)
        gaps = hashed.gaps + na
        categories = sorted(key for key, count in named.items() if count >= fewest)
        if not categories and context.private:
            return "no value is common enough for privacy.epsilon"
        if not categories:
            return f"no value is in {fewest} training rows" if hashed.filled > na else "empty"
        counts = [named[key] for key in categories]
        # An `NA` that is a value, but a rare one, is encoded as missing.
        missing = gaps if "na" in categories else gaps + named["na"]
        others = max(self.rows - sum(counts) - missing, 0)
        if hashed.distinct == 1 and not gaps and not context.private:
            return "the same in every row"
        return Categorical(name, categories, bool(gaps), None if context.data.format_1 else [*counts, others, missing])


def _among(names: list[str], listed: Iterable[str]) -> set[str]:
    """Those of `names` that a setting lists, in whatever spelling."""
    keys = set(map(name_key, listed))
    return {name for name in names if name_key(name) in keys}
