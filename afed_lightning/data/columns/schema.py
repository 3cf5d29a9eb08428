"""Everything that is needed to read new rows as the training rows were read. It is stored with the model."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from afed_lightning.config.data import Kind
from afed_lightning.data.columns.encoding import Categorical, Input, Numeric, width_of, with_notation
from afed_lightning.data.columns.groups import Attribute, Grouping
from afed_lightning.data.columns.label import Label
from afed_lightning.data.columns.weights import Weight
from afed_lightning.data.images.encoder import Encoder
from afed_lightning.errors import InputError
from afed_lightning.formats import FORMAT


@dataclass(frozen=True)
class Pictures:
    """How a model's images are found and prepared."""

    #: The column of paths.
    column: str
    size: int
    #: The values that are black and white in images of more than 8 bits. Format 1 has none.
    levels: dict[str, list[float]] | None = None
    backbone: Encoder | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size, self.size, 3

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Pictures":
        return replace(cls(**stored), backbone=Encoder(**stored["backbone"]) if stored.get("backbone") else None)


@dataclass(frozen=True)
class Schema:
    """What the columns mean, and how their cells are encoded. All sites share it."""

    #: The `data.name` that the model was trained on, whose layout new rows may have too.
    source: str
    outcome: Label
    grouping: Grouping
    site: str | None = None
    inputs: list[Input] = field(default_factory=list)
    pictures: Pictures | None = None
    #: The column names of files that have no header, and the sheet of a workbook.
    header: list[str] = field(default_factory=list)
    sheet: str | None = None
    #: The format whose rules for reading cells the model was trained under.
    format: int = FORMAT
    #: Under privacy, about how many training rows there were. The inputs' `counts` are then noisy, and leave some out.
    noisy_rows: int | None = None
    #: `data.weight`, the strata of `data.control`, and the scores of `model.base`, which are not among `inputs`.
    weight: Weight | None = None
    control: Attribute | None = None
    base: Numeric | None = None

    @property
    def kind(self) -> Kind:
        return "images" if self.pictures else "table"

    @property
    def backbone(self) -> Encoder | None:
        return self.pictures.backbone if self.pictures else None

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a row as the networks take it. A frozen backbone has made a vector of each image by then."""
        if self.backbone and self.backbone.frozen:
            return (len(self.backbone.mean),)
        return self.pictures.shape if self.pictures else (width_of(self.inputs),)

    @property
    def label(self) -> str:
        return self.outcome.column

    @property
    def classes(self) -> list[Any]:
        return self.outcome.classes

    @property
    def sensitive(self) -> list[str]:
        return [attribute.column for attribute in self.grouping.attributes]

    @property
    def groups(self) -> list[str]:
        return self.grouping.names

    def meaning(self) -> list[Any]:
        """What the encoded rows stand for, apart from how the files happened to be written."""
        inputs = [(c.edges, c.mean, c.scale) if isinstance(c, Numeric) else c.categories for c in self.inputs]
        meaning = [self.shape, self.outcome.keys, self.groups, [self.backbone.digest] if self.backbone else inputs]
        return [*meaning, self.control.parts] if self.control else meaning

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        try:
            if stored["format"] > FORMAT:
                raise InputError("This model was saved by a newer version of afed. Upgrade afed to use it.")
            inputs = [Categorical(**c) if "categories" in c else Numeric(**with_notation(c)) for c in stored["inputs"]]
            outcome, grouping = Label.from_json(stored["outcome"]), Grouping.from_json(stored["grouping"])
            pictures = stored["pictures"] and Pictures.from_json(stored["pictures"])
            kinds = {"weight": Weight, "control": Attribute, "base": Numeric}
            others = {key: kind(**with_notation(stored[key])) for key, kind in kinds.items() if stored.get(key)}
            return replace(cls(**stored | others), outcome=outcome, grouping=grouping, inputs=inputs, pictures=pictures)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The model's description of its columns is damaged ({error}).") from None
