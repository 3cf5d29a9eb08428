"""The keys that say which rows to read and how to deal them to sites."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from afed_lightning.config.section import Section, setting

Kind = Literal["table", "images"]


@dataclass(kw_only=True)
class DataConfig(Section):
    prefix: ClassVar[str] = "data."

    name: Literal["adult", "compas", "toy", "utkface", "fairface", "celeba", "table", "images"] = setting(
        "table", "A known data set, or your own `table` or `images`."
    )
    path: str | None = setting(None, "A file, or a folder with one file a site.")
    test_path: str | None = setting(None, "Test rows kept apart, laid out like `data.path`.")
    label: str | None = setting(None, "The column to predict.")
    positive: str | None = setting(None, "The label value that counts as selected.")
    sensitive: list[str] = setting(
        [], "The column that gives the groups, or several for their intersections."
    )
    site: str | None = setting(None, "The column that names each row's site. It is never an input.")
    drop: list[str] = setting([], "Columns to leave out.")
    categorical: list[str] = setting([], "Columns whose numbers are codes.")
    validation: float = setting(
        0.1, "The share of each site's rows held out for choices.", at_least=0, below=1
    )
    test: float = setting(
        0.2, "The share held out for testing, if there is no test set.", at_least=0, below=1
    )
    unit: str | None = setting(None, "An id column whose rows stay on one side of every split.")
    time: str | None = setting(None, "A column whose latest rows are the ones held out.")
    sensitive_as_feature: bool = setting(False, "Let the model see the attribute; prediction then needs it.")
    numeric: Literal["bins", "standard"] = setting(
        "bins", "Numbers as piecewise-linear bins, or standardised."
    )
    bins: int = setting(16, "The most bins a numeric column gets.", at_least=1, at_most=256)

    @property
    def kind(self) -> Kind:
        return "images" if self.name in ("utkface", "fairface", "celeba", "images") else "table"


@dataclass(kw_only=True)
class PartitionConfig(Section):
    prefix: ClassVar[str] = "partition."

    by: Literal["iid", "quantity", "group", "label", "cell", "identity"] = setting(
        "iid", "How to deal rows to simulated sites when the data names none."
    )
    clients: int = setting(5, "How many sites to simulate.", at_least=1, at_most=10_000)
    alpha: float = setting(0.5, "Dirichlet concentration: smaller is more skewed.", at_least=0)
