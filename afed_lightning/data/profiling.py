"""The server's half of schema inference. It works from the sites' responses, and holds no row."""

import hashlib
from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from afed_lightning.config import Config, DataConfig, PartitionConfig
from afed_lightning.data import limits, requests
from afed_lightning.data.columns import checks
from afed_lightning.data.columns.context import SchemaContext, denoised
from afed_lightning.data.columns.encoding import Numeric
from afed_lightning.data.columns.groups import Grouping, infer_control, infer_groups
from afed_lightning.data.columns.inference import Inference
from afed_lightning.data.columns.label import Label, infer_label, is_comparison
from afed_lightning.data.columns.quantities import infer_quantity
from afed_lightning.data.columns.schema import Pictures, Schema
from afed_lightning.data.columns.values import count_values, prefetch
from afed_lightning.data.columns.weights import infer_weight
from afed_lightning.data.dataset import DataProfile
from afed_lightning.data.images import depth
from afed_lightning.data.images.encoder import Encoder, encoder_of
from afed_lightning.data.placement.partition import BY_FUNCTION, TEST_SET, client_names
from afed_lightning.data.placement.rows import TRAIN
from afed_lightning.data.spelling import commonest, listing, name_key, natural, value_key
from afed_lightning.errors import InputError
from afed_lightning.federation.transport import Transport
from afed_lightning.formats import FORMAT

#: What each worker says of itself, by its name. See `Preprocessor.introduce`.
Workers = dict[str, dict[str, Any]]


def infer_schema(transport: Transport, config: Config) -> DataProfile:
    """Agree a schema with the sites, and have them split and encode their rows.

    Args:
        transport: The way to the sites' `Preprocessor`s.
        config: The job's settings.
    """
    backbone, before = encoder_of(config), transport.exchanges
    workers: Workers = transport.request(requests.INTRODUCE)["holder"]
    context = SchemaContext(transport, _completed(config.data, workers), config.privacy.epsilon is not None)
    data, columns = context.data, _columns(workers)
    checks.check_named_columns(data, columns)
    _note_columns_kept_out(context, config.data, workers)
    context.broadcast(requests.START_SURVEY, copies=_copies(context, workers))

    label, grouping = _outcomes(context)
    sites = _place(context, workers, config.partition)
    noisy_totals, noise = context.sum(requests.COUNT_ROWS)
    # Most tables have no row without a group, and noise must not invent some.
    totals = np.concatenate([np.maximum(noisy_totals[:, :-1], 0), denoised(noisy_totals[:, -1:], noise)], axis=1)
    checks.check_trainable(totals, context)

    format, roles = 1 if data.format_1 else FORMAT, _roles(data, columns)
    schema = Schema(data.name, label, grouping, data.site, header=data.columns, sheet=data.sheet, format=format)
    schema = replace(schema, weight=infer_weight(context, training=True), control=infer_control(context))
    base, rows = columns.get(name_key(config.model.base or "")), int(totals[TRAIN].sum())
    if _anyone(workers, "pictures"):
        if base:
            raise InputError("model.base is for tables, and data.name gives images. Remove it.")
        schema = replace(schema, pictures=_images(context, backbone, config.model.freeze, rows))
    else:
        schema, roles = _with_inputs(Inference(context, rows), schema, list(columns.values()), roles, base)
    context.broadcast(
        requests.ADOPT_SCHEMA, schema=schema.to_json(), groups=totals[TRAIN, :-1].sum(1).astype(int).tolist()
    )

    if context.private:
        sites = sites or client_names(config.partition.clients)
        trains = np.array([value_key(site) != value_key(data.test_site or "") for site in sites])
        sizes, by_site, digests = np.where(trains, max(rows // trains.sum(), 1), 0), {}, []
        context.warnings += checks.of_noisy_counts(noisy_totals, noise, schema)
    else:
        review = context.request(requests.REVIEW_ROWS)
        sites = sorted(review["sizes"], key=natural) if _anyone(workers, "real") or not sites else sites
        sizes = np.array([review["sizes"][site] for site in sites])
        by_site = {site: review["counts"][site] for site in sites if site in review["counts"]}
        digests = [(site, review["digests"][site]) for site in sites if site in review["digests"]]
        context.warnings += checks.of_review(review, schema, data)
    return DataProfile(
        schema=schema,
        sites=sites,
        sizes=sizes,
        totals=totals,
        by_site=by_site,
        digest=hashlib.sha256(repr([schema.meaning(), digests]).encode()).hexdigest(),
        warnings=context.warnings + checks.of_counts(totals, by_site, schema, data),
        roles=roles,
        exchanges=transport.exchanges - before,
        noise=noise,
    )


def _outcomes(context: SchemaContext) -> tuple[Label, Grouping]:
    """Infer the label and the groups, and have the sites adopt them."""
    data = context.data
    if not data.as_format:
        names = [None if is_comparison(data.positive) else data.label, *data.sensitive, data.control]
        prefetch(context, [name for name in names if name and name_key(name) not in map(name_key, data.cuts)])
    label = infer_label(context, many=True)
    if data.imbalance and (len(label.classes) > 2 or not data.sensitive):
        raise InputError("data.imbalance needs data.sensitive and a label of two classes.")
    context.broadcast(requests.ADOPT_LABEL, label=asdict(label))
    grouping = infer_groups(context)
    context.broadcast(requests.ADOPT_GROUPS, grouping=asdict(grouping))
    return label, grouping


def _with_inputs(
    inference: Inference, schema: Schema, names: list[str], roles: dict[str, str], base: str | None
) -> tuple[Schema, dict[str, str]]:
    """A table's schema, and the roles of all its columns that are no inputs."""
    roles = {name: role for name, role in roles.items() if name != BY_FUNCTION}
    names = [name for name in names if name not in roles and name != BY_FUNCTION]
    reserved = [name for name, role in roles.items() if role in ("label", "sensitive attribute", "site")]
    fitted = {column.name: column for column in inference.inputs(names, reserved, base)}
    roles = inference.roles | roles
    if base:
        if not isinstance(scores := fitted.pop(base, None), Numeric):
            raise InputError(f"model.base names {base!r}, which is {roles[base]}.")
        schema, roles[base] = replace(schema, base=scores), "base score"
    noisy_rows = inference.rows if inference.context.private else None
    return replace(schema, inputs=list(fitted.values()), noisy_rows=noisy_rows), roles


def _anyone(workers: Workers, what: str) -> bool:
    return any(worker[what] for worker in workers.values())


def _completed(data: DataConfig, workers: Workers) -> DataConfig:
    """With what a known set chooses for itself, and without the columns that any worker keeps out."""
    settings = [workers[name]["settings"] for name in sorted(workers, key=natural)]
    chosen = {key: getattr(data, key) or value for key, value in settings[0].items()}
    drop = list(dict.fromkeys(name for given in [vars(data), *settings] for name in given["drop"]))
    chosen.update(groups=settings[0]["groups"] | data.groups, drop=drop)
    return replace(data, **chosen)


def _note_columns_kept_out(context: SchemaContext, given: DataConfig, workers: Workers) -> None:
    drops = {name: set(worker["settings"]["drop"]) for name, worker in workers.items()}
    for name, dropped in sorted(drops.items()):
        if only_here := sorted(dropped - set.intersection(*drops.values()) - set(given.drop)):
            context.warnings.append(f"The site {name!r} keeps out {listing(only_here)}, so no site uses that.")


def _columns(workers: Workers) -> dict[str, str]:
    """Every training column by its key, under the first site's spelling, whichever worker has that site."""

    def first_site(name: str) -> Any:
        return min(map(natural, workers[name]["file_sites"] or [name]))

    columns: dict[str, str] = {}
    for name in sorted(workers, key=first_site):
        columns = workers[name]["columns"] | columns
    return dict(sorted(columns.items()))


def _roles(data: DataConfig, columns: dict[str, str]) -> dict[str, str]:
    """The columns that the settings keep from being inputs."""
    roles = dict.fromkeys(map(name_key, data.drop), "left out: dropped")
    if not data.sensitive_as_feature:
        roles |= dict.fromkeys(map(name_key, data.sensitive), "sensitive attribute")
    for role in ("weight", "unit", "time", "site", "label"):
        if name := getattr(data, role):
            roles[name_key(name)] = role
    return {name: roles[key] for key, name in columns.items() if key in roles}


def _copies(context: SchemaContext, workers: Workers) -> dict[str, list[str]]:
    """Processes on one host read the same files, and only the first may count each."""
    held = {name: dict.fromkeys(worker["files"], "") for name, worker in workers.items()}
    repeated = max(Counter(file for files in held.values() for file in files).values(), default=1) > 1
    if repeated and not context.private:
        digests = context.request(requests.COMPARE_FILES)["digests"]
        held = {name: dict(zip(workers[name]["files"], digests[name], strict=True)) for name in workers}
    first = _first_workers(held)
    return {name: later for name, files in held.items() if (later := [file for file in files if first[file] != name])}


def _first_workers(held: dict[str, dict[str, Any]]) -> dict[str, str]:
    """For each thing, the first worker that has it. The others must have the same."""
    first: dict[str, str] = {}
    for name in sorted(held, key=natural):
        for thing, content in held[name].items():
            if held[first.setdefault(thing, name)][thing] != content:
                raise InputError(
                    f"The processes hold different rows for {thing}. Give every host the same file, or a "
                    "folder with one file a site, each site under a name of its own."
                )
    return first


def _place(context: SchemaContext, workers: Workers, partition: PartitionConfig) -> list[str]:
    """Have every row given a site and a split. Returns the sites, or none if they are simulated clients."""
    data = context.data
    real, column = _anyone(workers, "real"), None if context.private else data.site
    if data.site and not (column or real):
        context.warnings.append(
            f"Under privacy the values of {data.site!r} are as secret as any others, so they do not name the sites."
        )
    if real and data.test_site:
        raise InputError(
            "data.test_site is for simulation. At real sites, the sums without one site could be subtracted from the "
            "sums with it, which would give away that site's own. Use data.fold."
        )
    named, defaults = real or column or _anyone(workers, "file_sites"), asdict(PartitionConfig())
    ignored = [
        f"partition.{key}" for key, value in asdict(partition).items() if value not in (defaults[key], "function")
    ]
    if named and ignored:
        context.warnings.append(f"The data names its own sites, so these have no effect: {', '.join(ignored)}.")
    if real or not named:
        _split(context, workers)
        return sorted(workers, key=natural) if real else []

    texts = {text for names in context.request(requests.NAME_SITES)["sites"].values() for text in names}
    spellings = Counter(texts)
    if column and len(set(map(value_key, texts))) < len(texts):
        spellings += count_values(context, {column: texts}, training=False)[column]
    sites = list(commonest({(value_key(text) if column else text, text): n for text, n in spellings.items()}).values())
    limits.check(len(sites), limits.SITES, "sites", "The data", "Merge the smallest.")
    if not sites:
        raise InputError(f"No rows are left to train on: none has both a label and a site in {column!r}.")
    context.broadcast(requests.ADOPT_SITES, names=sites)
    _split(context, workers)
    return sites if context.private else _share_out(context, sites)


def _split(context: SchemaContext, workers: Workers) -> None:
    data = context.data
    time = unit_counts = None
    if data.time:
        if (quantity := infer_quantity(context, data.time)) is None:
            raise InputError(f"data.time names {data.time!r}, which holds neither dates nor numbers.")
        time = asdict(quantity.notation)
    elif _splits_by_counts(data, workers) and not context.private:
        unit_counts = context.request(requests.COUNT_UNITS)["counts"]
    context.broadcast(requests.SPLIT_ROWS, time=time, unit_counts=unit_counts)


def _splits_by_counts(data: DataConfig, workers: Workers) -> bool:
    """Counts by hash give exact shares, but would let the server test whether a site holds a known id or image."""
    if data.unit:
        return data.unit_split == "counts"
    return _anyone(workers, "pictures") and bool(data.as_format or not _anyone(workers, "real"))


def _share_out(context: SchemaContext, sites: list[str]) -> list[str]:
    """Give each site to the first worker that has it. Returns those that train, or are meant only for testing."""
    response = context.request(requests.COUNT_SITES)
    trains = response["trained"].any(axis=(1, 2))
    if not trains.any():
        raise InputError("No rows are left to train on: none has a label and a site.")
    tested = [TEST_SET, *filter(None, [context.data.test_site])]
    only_tested = np.isin([value_key(site) for site in sites], [value_key(site) for site in tested])
    kept = trains | ((only_tested | bool(context.data.fold)) & (sum(response["held"].values()) > 0))
    held = {name: np.flatnonzero(sizes * kept).tolist() for name, sizes in response["held"].items()}
    first = _first_workers({n: {f"the site {sites[i]!r}": response["held"][n][i] for i in held[n]} for n in held})
    counted = {name: [i for i in held[name] if first[f"the site {sites[i]!r}"] == name] for name in held}
    context.broadcast(requests.SHARE_OUT, trained=response["trained"], kept=kept.tolist(), held=held, counted=counted)
    return [sites[i] for i in np.flatnonzero(kept)]


def _images(context: SchemaContext, backbone: Encoder | None, freeze: bool, rows: float) -> Pictures:
    data = context.data
    if data.format_1:
        return Pictures(str(data.image), data.size)
    counts, noise = context.sum(requests.COUNT_DEPTHS)
    pictures = Pictures(str(data.image), data.size, depth.levels(denoised(counts, noise)), backbone)
    if not (backbone and freeze):
        return pictures
    total, noise = context.sum(requests.SUM_FEATURES, pictures=asdict(pictures))
    return replace(pictures, backbone=backbone.fitted(total, rows, noise))
