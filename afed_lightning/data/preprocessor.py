"""A site's half of schema inference: load its data, respond to the server, and encode the rows with the schema."""

import hashlib
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from afed_lightning.config import Config
from afed_lightning.data import limits, readers, requests, sets
from afed_lightning.data.columns import comparison
from afed_lightning.data.columns.context import check_private
from afed_lightning.data.columns.encoding import Input, Numeric, TableFeatures, unreadable
from afed_lightning.data.columns.groups import Grouping
from afed_lightning.data.columns.label import MISSING, Label
from afed_lightning.data.columns.schema import Pictures, Schema
from afed_lightning.data.columns.statistics import ColumnStatistics, GroupingJson
from afed_lightning.data.columns.weights import read_base
from afed_lightning.data.dataset import SPLITS, LocalDataset
from afed_lightning.data.images import depth, encoder, features, store
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.data.images.containers import Container, base_name
from afed_lightning.data.images.features import FrozenFeatures
from afed_lightning.data.images.store import ImageFeatures, Progress, cache_folder
from afed_lightning.data.placement import splits
from afed_lightning.data.placement.rows import LEFT_OUT, TEST, TRAIN, VALIDATION, RowTable, by_value
from afed_lightning.data.placement.sites import Placement
from afed_lightning.data.raw import Frames, InMemory, RawData
from afed_lightning.data.spelling import listing, name_key
from afed_lightning.errors import InputError
from afed_lightning.federation.arguments import SIMULATED, BadRequest, Count, Like
from afed_lightning.federation.requests import Response

#: The keys that a known set may choose for itself, and that a worker therefore tells the server.
_COMPLETED = ("label", "positive", "sensitive", "groups", "site", "drop", "columns", "sheet", "image", "categorical")


class Preprocessor(ColumnStatistics, Placement):
    """A part for `Dispatcher`, with a handler for each of `requests`. It reads its files when it is first asked.

    Args:
        config: The job's settings, with this worker's own paths.
        frame: Rows in place of `data.path`.
        name: The worker's name, such as `rank 1`. At a real site it is the site's.
        progress: Is told how far the images have been decoded.
        real: Whether all rows are one real site's.
        decode: Whether images are decoded, or only listed.
    """

    #: The encoded rows, once the schema is adopted.
    dataset: LocalDataset

    def __init__(
        self,
        config: Config,
        frame: Frames = None,
        *,
        name: str,
        progress: Progress | None = None,
        real: bool = False,
        decode: bool = True,
    ) -> None:
        super().__init__(name=name, real=real)
        self.private = config.privacy.epsilon is not None
        self.config, self.progress, self.decode = config, progress, decode
        self.given = frame if isinstance(frame, InMemory) else InMemory(frame)
        self._dimensions = {"groups": 0, "groups+1": 1, "classes": 2}

    @cached_property
    def raw(self) -> RawData:
        """The cells as they were read, with the columns that the settings name."""
        config = self.config
        if self.private:
            check_private(config.data)
        raw = sets.read(replace(config.data, site=None) if self.real else config.data, config.seed, self.given)
        if self.given.partition or config.partition.by == "function":
            raw = sets.tables.partitioned(raw, self.given)
        if base := name_key(config.model.base or ""):
            if base in map(name_key, config.data.drop):
                raise InputError(f"{config.model.base!r} is named twice: in data.drop and in model.base.")
            raw.data = replace(raw.data, drop=[name for name in raw.data.drop if name_key(name) != base])
        _check_roles(raw, config.model.base)
        return raw

    def dimensions(self) -> dict[str, int]:
        """The lengths of the responses' axes, as far as the server's broadcasts have fixed them."""
        return self._dimensions

    def introduce(self) -> Response:
        raw = self.raw
        table = raw.table.without_files(raw.test_files)
        introduction = {
            "real": self.real,
            "columns": {key: table.names[key] for key in sorted({key for file in table.files for key in file.keys})},
            "settings": {key: getattr(raw.data, key) for key in _COMPLETED},
            "pictures": raw.container is not None,
            "files": [] if self.real else _file_names(raw),
            "file_sites": [] if self.real else [file.site for file in table.files if file.site is not None],
        }
        return {"holder": {self.name: introduction}}

    def compare_files(self) -> Response:
        table = self.raw.table
        return {"digests": {self.name: [readers.digest(file, table) for file in table.files]}}

    def start_survey(self, copies: Annotated[dict[str, list[str]], SIMULATED]) -> None:
        """Start afresh. `copies` are, for each simulating process, the files that another one counts."""
        raw, data = self.raw, self.raw.data
        rows = RowTable.of(replace(raw.table, isolated=self.private))
        if self.real:
            rows.site[:], rows.sites = 0, [self.name]
        else:
            rows.counted = ~np.isin(_file_names(raw), copies.get(self.name, []))[raw.table.origin]
        # Under cross-validation every row is tested once, whichever split the data set puts it in.
        pooled = data.fold or data.test_site
        if not pooled:
            rows.split = raw.split.copy()
        # A split that the data set brings is not drawn again.
        validation = 0 if VALIDATION in rows.split else data.validation
        test = 0 if pooled or TEST in rows.split else data.test
        site = None if self.private else data.site
        self.look_at(rows, replace(data, site=site, validation=validation, test=test))
        if data.unit and (most := self.config.privacy.unit_rows):
            names = np.array(["" if self.real else file.site or "" for file in raw.table.files])
            sites = np.unique(names, return_inverse=True)[1][raw.table.origin]
            rows.leave_out(~splits.first_of_units(rows.table, data.unit, most, self.config.seed, sites), "unit")

    def admit_pair_labels(self, column: str, **_: Any) -> None:
        if name_key(column) != name_key(str(self.raw.data.label)):
            raise BadRequest("It is for the label alone.")

    admit_find_other_labels = admit_pair_labels

    def adopt_label(self, label: Annotated[dict[str, Any], Like(Label)]) -> None:
        outcome, rows = Label.from_json(label), self.rows
        column = self.column(outcome.column)
        rows.label, rows.classes = outcome.read(column), len(outcome.classes)
        self._dimensions["classes"] = rows.classes
        if self.private and not outcome.comparison:
            # The server may learn nothing of this, so only the site is told.
            names, source = self.sources()
            for name, members in zip(names, by_value(source, len(names)), strict=True):
                values = set(column.spellings(members)) - {""}
                if len(values) > 1 and not (rows.label[members] == 1).any():
                    shown = listing(sorted(values))
                    self.warn(
                        f"At {name!r} the label has {shown}, and never {outcome.classes[1]!r}. Is it written otherwise?"
                    )
        rows.leave_out(rows.label == MISSING, "label")

    def adopt_groups(self, grouping: GroupingJson) -> None:
        groups = self.grouping(grouping)
        self.rows.group, self.rows.groups = groups.read(self.rows.table)[0], len(groups.names)
        self._dimensions |= {"groups": self.rows.groups, "groups+1": self.rows.groups + 1}
        if self.data.imbalance:
            self._widen_gap()
        if self.raw.container:
            self.digests = self._read_images(self.raw.container)
            if self.real and self.config.model.backbone:
                self._dimensions["features"] = Backbone.of(self.config).network.width(self.data.size)

    def _widen_gap(self) -> None:
        """Thin out the first group's negatives and the others' positives, by `data.imbalance`."""
        rows, chance = self.rows, np.empty(len(self.rows))
        for file, members in zip(rows.table.files, by_value(rows.table.origin, len(rows.table.files)), strict=True):
            chance[members] = splits.generator(self.config.seed, "imbalance", file.site or "").random(len(members))
        against = ((rows.group == 0) != (rows.label == 1)) & (rows.group < rows.groups)
        rows.keep(~against | (chance >= self.data.imbalance))

    def _read_images(self, container: Container) -> np.ndarray:
        """Each image's digest. Leaves out those that cannot be read."""
        names, data, rows = self.raw.pictures, self.data, self.rows
        if self.decode:
            self._pixels, digests = store.cached(container, names, data.size, cache_folder(data), self.progress)
        else:
            self._pixels, digests = Path(), store.digests_only(container, names, self.progress)
        unread = digests[rows.place] == b""
        broken = sorted(names[i] for i in rows.place[unread])
        if broken and unread.all():
            raise InputError(f"None of the images can be read. The first is {container.path / broken[0]}.")
        rows.leave_out(unread, "picture", [base_name(name) for name in broken])
        return digests

    def count_rows(self) -> Response:
        return {"totals": self.rows.tally(self.rows.split, len(SPLITS), self.rows.counted)}

    def count_depths(self) -> Response:
        if not self.decode or self.digests is None:
            return {"counts": depth.range_counts(np.zeros((0, 3), np.uint8))}
        return {"counts": store.range_counts(self._pixels, self.rows.place[self.rows.training])}

    def sum_features(self, pictures: Annotated[dict[str, Any], Like(Pictures)]) -> Response:
        return {"total": encoder.summed(self._frozen(Pictures.from_json(pictures))[self.rows.training])}

    def admit_sum_features(self, pictures: dict[str, Any] | None, backbone: bool = True) -> None:
        data = self.config.data
        if (pictures["size"] if pictures else None) != (data.size if data.kind == "images" else None):
            raise BadRequest("The job has images of another size, or none.")
        if backbone and not self.config.model.backbone:
            raise BadRequest("The job has no backbone.")
        if pictures and any(len(ends) != 2 for ends in (pictures.get("levels") or {}).values()):
            raise BadRequest("Each range of grey levels must have two ends.")

    def _images(self, images: Pictures) -> ImageFeatures:
        assert self.digests is not None
        places = self.rows.place
        return ImageFeatures(self._pixels, images.size, places, self.digests[places], images.levels)

    def _frozen(self, images: Pictures) -> np.ndarray:
        """The worker's own config says where the backbone is, and the server only which one it must be."""
        backbone = Backbone.find(self.config.model.backbone, images.backbone.digest if images.backbone else None)
        folder, accelerator = cache_folder(self.data), self.config.fabric.accelerator
        return features.cached(backbone, self._images(images), folder, accelerator, self.progress)

    def adopt_schema(self, schema: Annotated[dict[str, Any], Like(Schema)], groups: list[Count]) -> None:
        """Encode the rows. `groups` are all sites' training rows in each group, to compare this site's with."""
        adopted, rows = Schema.from_json(schema), self.rows
        self._dimensions = {key: size for key, size in self._dimensions.items() if not key.startswith(requests.SLOTS)}
        self._dimensions |= {requests.SLOTS + column.name: column.slots for column in adopted.inputs}
        self._dimensions["inputs"] = len(adopted.inputs)
        self._review: Response = {"by_label": {}, "by_group": {}, "unreadable": np.zeros(len(adopted.inputs), np.int64)}
        #: For the worker's own eyes: what the readers passed over, what was left out, and a cell of each odd column.
        self.notes: dict[str, Any] = {"files": rows.table.notes, "left_out": rows.examples, "unreadable": {}}
        sites = comparison.Sites(*self.sources(), rows.training)
        self._features: TableFeatures | ImageFeatures | FrozenFeatures
        if adopted.pictures:
            self._features = self._images(adopted.pictures)
            if adopted.backbone and adopted.backbone.frozen:
                values = adopted.backbone.standardised(self._frozen(adopted.pictures))
                self._features = FrozenFeatures(values, self._features.digests)
        else:
            self._features = self._encode(adopted, sites)
        self._report(sites, adopted.grouping, groups)
        held = {
            site: {split: members[rows.split[members] == number] for number, split in enumerate(SPLITS)}
            for site, members in zip(rows.sites, by_value(rows.site, len(rows.sites)), strict=True)
            if len(members) or self.real or self.private
        }
        self.dataset = LocalDataset(
            schema=adopted,
            features=self._features,
            label=rows.label,
            group=rows.group,
            unit=rows.unit,
            weights=adopted.weight.read(rows.table) if adopted.weight else None,
            strata=adopted.control.strata(rows.table) if adopted.control else None,
            held=held,
        )
        self.files, self.rows_read = [file.name for file in self.raw.table.files], len(self.raw.table)
        # The cells take several times the memory of the encoded rows. A new start reads them again.
        rows.table, rows.columns, rows.parsed = replace(rows.table, cells={}), {}, {}
        del self.raw
        pa.default_memory_pool().release_unused()

    def admit_adopt_schema(self, schema: dict[str, Any], groups: list[int]) -> None:
        adopted, data = Schema.from_json(schema), self.raw.data
        self.admit_sum_features(schema["pictures"], backbone=bool(adopted.backbone))
        weight, control, base = adopted.weight, adopted.control, adopted.base
        named = [
            adopted.label,
            *adopted.sensitive,
            weight and weight.column,
            control and control.column,
            base and base.name,
        ]
        if _keys(named) != _keys([data.label, *data.sensitive, data.weight, data.control, self.config.model.base]):
            raise BadRequest("It has another label, group, weight, control or base column than the job.")
        shape = len(adopted.groups), len(adopted.classes)
        if shape != (self._dimensions["groups"], self._dimensions["classes"]) or len(groups) not in (0, shape[0]):
            raise BadRequest("It has other groups or classes than were broadcast.")
        barred = _keys([data.label, data.unit, data.time, data.weight, self.config.data.site, *data.drop])
        if not data.sensitive_as_feature:
            barred += _keys(data.sensitive)
        for column in [*adopted.inputs, base] if base else adopted.inputs:
            if name_key(column.name) in barred:
                raise BadRequest(f"The job does not take the column {column.name[:80]!r} as an input.")
            if not (3 <= column.slots <= limits.CATEGORIES + 2 and len(column.counts or []) in (0, column.slots)):
                raise BadRequest(f"The column {column.name[:80]!r} has too few or too many bins, or counts for others.")

    def _encode(self, schema: Schema, sites: comparison.Sites) -> TableFeatures:
        rows, encoded = self.rows, []
        names = [column.name for column in schema.inputs]
        for i, column in enumerate(schema.inputs):
            rows.table.require(column.name, "other files have it; data.drop leaves it out of all", beside=names)
            if isinstance(column, Numeric):
                values = self.numbers(column.name, column.notation, keep=False)
                cells = column.encode(values)
                sites.compare_numbers(column, values, cells.slot, self._unreadable(i, column, values))
            else:
                cells = column.encode(self.column(column.name))
                sites.compare_categories(column, cells.slot)
            encoded.append(cells)
            counts = rows.tally(np.asarray(cells.slot, np.int64), column.slots, rows.training)
            self._review["by_label"][column.name] = counts.sum(axis=1)
            self._review["by_group"][column.name] = counts.sum(axis=2)[:, :-1]
        return TableFeatures(schema.inputs, encoded, read_base(schema.base, rows.table) if schema.base else None)

    def _unreadable(self, number: int, column: Input, values: np.ndarray) -> np.ndarray:
        """Note which rows hold something other than a number or a date."""
        if not np.isnan(values).any():
            return np.zeros(len(values), bool)
        text = self.column(column.name)
        odd = unreadable(text, values) & self.rows.counted
        self._review["unreadable"][number] = odd.sum()
        self.notes["unreadable"][column.name] = sorted(text.spellings(odd))[:1]
        return odd

    def _report(self, sites: comparison.Sites, grouping: Grouping, groups: list[int]) -> None:
        """Say which columns are unlike the other sites': here, where the server's warning will not reach."""
        if groups:
            sites.compare_groups(grouping, self.rows.group, np.array(groups))
        self._review["unlike"] = sites.unlike
        for site, columns in sites.unlike.items() if self.real or self.private else ():
            for column in columns:
                self.warn(f"At {site!r}, {comparison.advice(column, grouping.attributes)}")

    def review_rows(self) -> Response:
        rows, sites, dataset = self.rows, self.rows.sites, self.dataset
        shape = (len(sites), len(SPLITS), rows.groups + 1, rows.classes)
        index = np.ravel_multi_index((rows.site, rows.split, rows.group, rows.label), shape)
        by_site = np.bincount(index, minlength=np.prod(shape)).reshape(shape)
        by_row = [array for array in (index, dataset.weights, dataset.strata) if array is not None]
        counts, digests = {}, {}
        for site, members, site_counts in zip(sites, by_value(rows.site, len(sites)), by_site, strict=True):
            if self.real or (len(members) and rows.counted[members[0]]):
                counts[site] = site_counts
                content = self._features.content(members) + b"".join(array[members].tobytes() for array in by_row)
                digests[site] = hashlib.sha256(content).hexdigest()
        return self._review | {
            "left_out": np.array([rows.left_out[reason] for reason in LEFT_OUT]),
            "sizes": {site: int(site_counts[TRAIN].sum()) for site, site_counts in counts.items()},
            "counts": counts,
            "digests": digests,
            "notes": {} if self.real else {self.name: self.notes},
        }


def _keys(names: list[Any]) -> list[str]:
    return [name_key(name or "") for name in names]


def _file_names(raw: RawData) -> list[str]:
    """Names that are the same on every host, wherever it keeps the files."""
    return [
        ("data.test_path" if i in raw.test_files else "data.path") + (f", site {file.site!r}" if file.site else "")
        for i, file in enumerate(raw.table.files)
    ]


def _check_roles(raw: RawData, base: str | None) -> None:
    """Refuse a column that the settings name and the files lack, and one that has two roles."""
    table, data = raw.table, raw.data
    # Format 1 took the second of two columns of one name for a column of its own.
    beside = list(table.names.values()) if data.format_1 else []
    seen: dict[str, str] = {}
    roles = [("data.label", data.label), *(("data.sensitive", name) for name in data.sensitive)]
    for key, name in [*roles, ("data.weight", data.weight), ("data.control", data.control), ("model.base", base)]:
        if name:
            table.require(name, key, beside)
            if name_key(name) in seen:
                raise InputError(f"{name!r} is named twice: in {seen[name_key(name)]} and in {key}.")
            seen[name_key(name)] = key
    training = table.without_files(raw.test_files)
    for key in ("site", "unit", "time"):
        if name := getattr(data, key):
            training.require(name, f"data.{key}", list(table.names.values()))
            if (role := seen.get(name_key(name))) in ("data.label", "data.weight", "model.base"):
                raise InputError(f"{name!r} is named twice: in {role} and in data.{key}.")
    dropped = set(map(name_key, data.drop))
    for key in {first for file in table.files for first in file.namesakes.values()} - dropped:
        if all(key in file.keys for file in table.files):
            table.require(table.names[key], "it stands twice", [*beside, *data.drop])
