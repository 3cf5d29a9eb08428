"""The schema of a request's arguments, which is its handler's type annotations, and the markers that tighten them.

    def gradient(self, weights: Annotated[np.ndarray, Array(float, "terms", "outputs")], round: Count) -> Response:

A real site validates each request against them with pydantic, strictly: nothing is coerced, no key is ignored, and
numbers are finite. A simulation validates nothing, so pydantic is imported only when it is first needed.
"""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import cache
from types import EllipsisType
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from afed_lightning.errors import TrainingError


class BadRequest(TrainingError):
    """A request breaks its schema or goes beyond the agreed job. The coordinator is told the text: quote no cell."""


class Scope(dict[str, int]):
    """The length of each named axis in one request. None of them depends on a site's rows.

    Args:
        dimensions: Gives the lengths that the job has fixed, such as the number of `classes`.
        uses_column: Says whether the job that the site agreed to uses a column.
    """

    def __init__(self, dimensions: Callable[[], Mapping[str, int]], uses_column: Callable[[str], bool]) -> None:
        super().__init__()
        self.dimensions, self.uses_column = dimensions, uses_column

    def __missing__(self, name: str) -> int:
        return self.dimensions()[name]

    def bind(self, name: str, length: int) -> int:
        """The axis's length. The first array that names an axis which the job has not fixed sets it."""
        return self.setdefault(name, self.dimensions().get(name, length))


class Marker:
    """A rule in `Annotated[...]` that replaces the annotated type's own. It raises `ValueError` on a bad value."""

    def validate(self, value: Any, scope: Scope) -> None:
        raise NotImplementedError

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        def validate(value: Any, info: Any) -> Any:
            if isinstance(info.context, Scope):
                self.validate(value, info.context)
            return value

        return core_schema.with_info_plain_validator_function(validate)


class Array(Marker):
    """An array of a given kind and shape.

    Args:
        kind: `float`, `int` or `bool`. Integers also pass for floats.
        shape: Each axis is a length, a name (see `Scope`), or None for any length. A last `...` allows further axes.
        low: The least value allowed.
        high: The greatest value allowed.
        finite: Whether infinities are refused. NaN always is.
    """

    def __init__(
        self,
        kind: type,
        *shape: int | str | EllipsisType | None,
        low: float = -np.inf,
        high: float = np.inf,
        finite: bool = True,
    ) -> None:
        self.kind, self.shape, self.low, self.high, self.finite = kind, shape, low, high, finite

    def validate(self, value: Any, scope: Scope) -> None:
        kinds = {float: "fiu", int: "iu", bool: "b"}[self.kind]
        if not (isinstance(value, np.ndarray) and value.dtype.kind in kinds):
            raise ValueError(f"it must be an array of {self.kind.__name__}")
        axes = [axis for axis in self.shape if axis is not ...]
        if value.ndim < len(axes) or (value.ndim > len(axes) and ... not in self.shape):
            raise ValueError(f"it has {value.ndim} axes, and must have {len(axes)}")
        for axis, length in zip(axes, value.shape, strict=False):
            if (wanted := scope.bind(axis, length) if isinstance(axis, str) else axis) not in (None, length):
                raise ValueError(f"it has an axis of length {length}, which must be {wanted}")
        if not ((value >= self.low) & (value <= self.high) & (np.isfinite(value) | (not self.finite))).all():
            raise ValueError("it holds a value that is out of range")


class Like(Marker):
    """The JSON form of a dataclass, as `asdict` gives it. The handler still gets the dict."""

    def __init__(self, form: Any) -> None:
        self.form = form

    def validate(self, value: Any, scope: Scope) -> None:
        try:
            text = json.dumps({"value": value})
        except TypeError:
            raise ValueError("it must hold no array") from None
        strict_model((("value", self.form, ...),)).model_validate_json(text, context=scope)


class _Column(Marker):
    def validate(self, value: Any, scope: Scope) -> None:
        if not (isinstance(value, str) and scope.uses_column(value)):
            raise ValueError(f"the job that this site agreed to does not use the column {str(value)[:80]!r}")


class _Simulated(Marker):
    def validate(self, value: Any, scope: Scope) -> None:
        if not (value is None or (isinstance(value, dict | list) and not value)):
            raise ValueError("it is for a simulation, and must be empty at a real site")


#: Marks an argument that only a simulation may fill.
SIMULATED = _Simulated()
#: The name of a column that the site was shown in its consent. It also serves as a dict's key, and inside `Like`.
ColumnName = Annotated[str, _Column()]
Count = Annotated[int, Ge(0)]


def parse(arguments: Mapping[str, Any], scope: Scope, *functions: Callable[..., Any]) -> dict[str, Any]:
    """The arguments with their defaults, if they fit the keyword parameters of `functions`. Raises `BadRequest`.

    Further arguments are allowed only if the last of the functions takes `**arguments`.
    """
    from pydantic import ValidationError

    parameters = [p for function in functions for p in inspect.signature(function, eval_str=True).parameters.values()]
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    open_ended = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(functions[-1]).parameters.values())
    further = {name: value for name, value in arguments.items() if open_ended and name not in named}
    fields = tuple(
        (name, Any if p.annotation is p.empty else p.annotation, ... if p.default is p.empty else p.default)
        for name, p in named.items()
    )
    try:
        declared = {name: value for name, value in arguments.items() if name not in further}
        parsed = strict_model(fields).model_validate(declared, context=scope)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(str(step)[:80] for step in first["loc"])
        raise BadRequest(f"Its argument {place} is refused: {first['msg'].removeprefix('Value error, ')}.") from None
    return dict(zip(named, vars(parsed).values(), strict=True)) | further


@cache
def strict_model(fields: tuple[tuple[str, Any, Any], ...]) -> Any:
    """A strict pydantic model, given each field's name, type and default, which is `...` if it has none."""
    from pydantic import ConfigDict, Field, create_model

    config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)
    # The names are aliases, since an argument such as `schema` would shadow one of the model's methods.
    definitions: dict[str, Any] = {
        f"argument_{name}": (form, Field(default, alias=name)) for name, form, default in fields
    }
    return create_model("Arguments", __config__=config, **definitions)
