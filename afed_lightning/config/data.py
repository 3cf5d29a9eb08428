"""The keys that say which rows to read and how to deal them to sites."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from afed_lightning.config.section import Section, setting
from afed_lightning.errors import InputError

#: `features` are what a frozen backbone makes of images.
Kind = Literal["table", "images", "features"]


@dataclass(kw_only=True)
class DataConfig(Section):
    prefix: ClassVar[str] = "data."

    name: Literal["adult", "compas", "toy", "utkface", "fairface", "celeba", "cifar10", "table", "images"] = setting(
        "table", "A known data set, or your own `table` or `images`."
    )
    path: str | None = setting(None, "A file, or a folder with one file a site.")
    test_path: str | None = setting(None, "Separate test rows, laid out like `data.path`.")
    label: str | None = setting(None, "The column to predict.")
    positive: str | list[str] | None = setting(
        None, "The label value that counts as selected, several, or a comparison such as '>0'. Else each is a class."
    )
    sensitive: list[str] = setting([], "The column that gives the groups, or several for their intersections.")
    separate: bool = setting(False, "Give each sensitive column a gap of its own, in place of their intersections.")
    groups: dict[str, dict[str, list[str]]] = setting(
        {}, "Coarser groups, as {race: {white: [White], other: []}}. An empty list takes the rest."
    )
    cuts: dict[str, list[float]] = setting({}, "Cut points for a sensitive or control number, as {age: [25, 60]}.")
    site: str | None = setting(None, "The column that names each row's site. It is never an input.")
    drop: list[str] = setting([], "Columns to leave out.")
    categorical: list[str] = setting([], "Columns whose numbers are codes.")
    continuous: list[str] = setting([], "Columns to read as numbers, whatever they look like.")
    ordered: dict[str, list[str]] = setting(
        {}, "Categories in their order, as {health: [poor, fair, good]}. An empty list orders bands and numbers."
    )
    weight: str | None = setting(
        None, "A column of row weights, for training, limits and metrics. It is never an input."
    )
    control: str | None = setting(None, "A column of strata, within which `conditional_gap` compares the groups.")
    columns: list[str] = setting([], "The column names of a file that has no header.")
    sheet: str | None = setting(None, "The sheet to read from a workbook.")
    decimal: Literal["point", "comma"] | None = setting(
        None, "The decimal mark, where a column does not settle what 1,234 is."
    )
    day_first: bool | None = setting(None, "Whether 03/04/2020 is in April, where a column does not settle it.")
    validation: float = setting(0.1, "The share of each site's rows held out for choices.", at_least=0, below=1)
    test: float = setting(0.2, "The share held out for testing, if there is no test set.", at_least=0, below=1)
    unit: str | None = setting(None, "An id column whose rows stay on one side of every split.")
    unit_split: Literal["hash", "counts"] = setting(
        "hash", "Each unit's own hash chooses its split. `counts` repeats a run of format 1 or 2."
    )
    fold: list[int] = setting(
        [], "As [k, n]: test on the k-th of n folds, in place of any other test rows.", at_least=1, at_most=1000
    )
    test_site: str | None = setting(None, "Test on all rows of this simulated site, and train on the other sites.")
    time: str | None = setting(None, "A column whose latest rows are the ones held out.")
    sensitive_as_feature: bool = setting(False, "Let the model see the attribute; prediction then needs it.")
    numeric: Literal["bins", "standard"] = setting("bins", "Numbers as piecewise-linear bins, or standardised.")
    bins: int = setting(48, "The most bins a numeric column gets.", at_least=1, at_most=256)
    quantiles: Literal["grid", "sketch"] = setting(
        "grid", "Bin edges from counts on a grid. `sketch` repeats a run of format 1, and shows each site's values."
    )
    as_format: int | None = setting(
        None, "Split rows and find identifiers as this older format did. Stored runs set it.", at_least=2, at_most=2
    )
    min_count: int = setting(5, "A category in fewer training rows than this is not named.", at_least=1)
    imbalance: float = setting(
        0.0,
        "Remove this share of the first group's negatives and the others' positives.",
        at_least=0,
        below=1,
    )
    image: str | None = setting(None, "The column of image paths, for `images`; by default it is found.")
    size: int = setting(
        32, "The side of the square that images are scaled to; 112 with a backbone.", at_least=8, at_most=512
    )
    cache: str | None = setting(None, "The folder for decoded images and downloads; null is ~/.cache/afed.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation + self.test >= 1:
            raise InputError("data.validation and data.test leave no rows to train on. Make them smaller.")
        if self.sensitive_as_feature and self.kind == "images":
            raise InputError("data.sensitive_as_feature is for tables. An image model sees only the image.")
        if self.unit and self.time:
            raise InputError("data.unit and data.time are two ways to hold rows out. Keep one.")
        if self.fold and not (len(self.fold) == 2 and max(self.fold[0], 2) <= self.fold[1]):
            raise InputError(f"data.fold must be [k, n], with k from 1 to n and n at least 2, not {self.fold}.")
        if self.fold and self.test_site:
            raise InputError("data.fold and data.test_site are two ways to choose the test rows. Keep one.")

    @property
    def format_1(self) -> bool:
        """Whether the data must be read and encoded exactly as a run of format 1 did it."""
        return self.quantiles == "sketch"

    @property
    def kind(self) -> Kind:
        return "images" if self.name in ("utkface", "fairface", "celeba", "cifar10", "images") else "table"


@dataclass(kw_only=True)
class PartitionConfig(Section):
    prefix: ClassVar[str] = "partition."

    by: Literal["iid", "quantity", "group", "label", "cell", "identity", "function"] = setting(
        "iid", "How to deal rows to simulated sites when the data names none. From Python it may be a function."
    )
    clients: int = setting(5, "How many sites to simulate.", at_least=1, at_most=10_000)
    alpha: float = setting(0.5, "Dirichlet concentration: smaller is more skewed.", at_least=0)
    units: int | None = setting(
        None,
        "Under `identity`, how many people (`data.unit`) a site gets. It replaces `clients`.",
        at_least=1,
    )
