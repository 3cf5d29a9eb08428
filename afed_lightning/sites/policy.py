"""A site's own rules. They are remembered in its key folder, and no job and no `--yes` overrides them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from afed_lightning.config import Config
from afed_lightning.config.layers import parse_yaml
from afed_lightning.data.spelling import name_key
from afed_lightning.errors import InputError, nearest
from afed_lightning.files import replacing
from afed_lightning.sites.job import Job, Refusal
from afed_lightning.sites.roster import Roster

POLICY = "policy.yaml"

_Names = Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]


class Policy(BaseModel):
    """The content of `afed join --policy FILE`. A rule that is left out allows everything."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    #: The least `serve.min_sites` and `data.min_count` of a job.
    min_sites: int | None = Field(default=None, ge=1)
    min_count: int | None = Field(default=None, ge=1)
    #: The fewest rows with which this site takes part.
    min_rows: int | None = Field(default=None, ge=1)
    #: The methods by which a job may train.
    methods: _Names | None = None
    #: Columns that are always kept out.
    never: _Names = []
    #: The most that a row may spend over all jobs. Jobs without differential privacy are then refused.
    epsilon: float | None = Field(default=None, ge=0.01, le=100)
    #: Whether every sum of a job must hold every site on the roster. The other sites enforce it too.
    same_sites: bool = False
    #: The roster's.
    fingerprint: str | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _has_a_value(cls, value: object) -> object:
        if value is None:
            raise ValueError("it is empty, so give it a value or remove its line")
        return value

    @classmethod
    def of_site(cls, keys: Path, given: Path | None = None) -> Self:
        """The policy that a key folder remembers. One that is `given` replaces it."""
        if not given:
            return cls.read(keys / POLICY) if (keys / POLICY).exists() else cls()
        policy = cls.read(given)
        if not (keys / POLICY).exists() or (keys / POLICY).read_bytes() != given.read_bytes():
            with replacing(keys / POLICY) as scratch:
                scratch.write_bytes(given.read_bytes())
        return policy

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(parse_yaml(path.read_bytes(), f"The policy {path}") or {})
        except OSError as error:
            raise InputError(f"The policy {path} cannot be read: {error.strerror}.") from None
        except ValidationError as error:
            first, rules = error.errors()[0], list(cls.model_fields)
            rule = str(first["loc"][0]) if first["loc"] else ""
            if rule in rules:
                raise InputError(f"The rule {rule} in {path} is not valid: {first['msg'].lower()}.") from None
            unknown = f"has no rule {rule!r}.{nearest(rule, rules)}" if rule else "lists rules, such as `min_sites: 4`."
            raise InputError(f"In {path}: a policy {unknown} The rules are {', '.join(rules)}.") from None

    def check_job(self, job: Job, config: Config, roster: Roster) -> None:
        """Raise `Refusal` if the job breaks a rule. This reads no row."""
        data, model, train = config.data, config.model, config.train
        if self.fingerprint is not None and _digits(self.fingerprint) != _digits(roster.fingerprint):
            raise broken("fingerprint", f"The roster's fingerprint is {roster.fingerprint}, not the one it pins.")
        if job.min_sites < (self.min_sites or 0):
            raise broken("min_sites", f"serve.min_sites is {job.min_sites}, and must be {self.min_sites} or more.")
        if data.min_count < (self.min_count or 0):
            raise broken("min_count", f"data.min_count is {data.min_count}, and must be {self.min_count} or more.")
        if job.trains and self.methods is not None and config.method.name not in self.methods:
            allowed = ", ".join(self.methods) or "none"
            raise broken("methods", f"method.name is {config.method.name}, and it allows {allowed}.")
        if self.epsilon and not job.private:
            raise broken("epsilon", "The job has no privacy.epsilon.")
        if self.same_sites and (train.participation < 1 or train.dropout):
            raise broken("same_sites", "train.participation and train.dropout leave sites out of a sum.")
        self.check_columns([*data.categorical, *data.continuous, *data.ordered, *model.increasing, *model.decreasing])

    def check_columns(self, used: Iterable[str]) -> None:
        """Raise `Refusal` if the job uses a column that the policy keeps out."""
        if columns := self.kept_out(used):
            raise broken("never", f"The job uses the column {columns[0]!r}.")

    def check_rows(self, rows: int | None) -> None:
        """Raise `Refusal` if the site has too few rows. The coordinator is not told how many it has."""
        if self.min_rows and (rows or 0) < self.min_rows:
            raise broken("min_rows", f"It takes part only with a table of at least {self.min_rows:,} rows.")

    def kept_out(self, columns: Iterable[str]) -> list[str]:
        """Those of these columns that the rule `never` names."""
        return [column for column in columns if name_key(column) in map(name_key, self.never)]


def broken(rule: str, how: str) -> Refusal:
    """The refusal of a job that breaks a rule, in words for both sides."""
    return Refusal(f"The job breaks the rule {rule} of this site's policy. {how}")


def _digits(fingerprint: str) -> str:
    return re.sub(r"[\s:-]", "", fingerprint).lower()
