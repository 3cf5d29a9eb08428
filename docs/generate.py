"""Rewrites the generated parts of the manual: `python docs/generate.py`.

The reference pages in `WHOLE_PAGES` come from the code. In any other page, a table that follows a comment is filled in:
`<!-- adult.csv 0.01 0.05 -->` shows that file of `docs/results/` at those budgets, and `TABLES` has the other comments.
"""

import argparse
import ast
import inspect
import json
import re
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from textwrap import dedent
from unittest.mock import patch

import pandas as pd

import afed_lightning
from afed_callbacks import Callback
from afed_lightning import cli
from afed_lightning.config import MethodConfig
from afed_lightning.config.keys import keys_of
from afed_lightning.data import limits
from afed_lightning.data import requests as data_requests
from afed_lightning.learners.neural import protocol
from afed_lightning.methods import registry
from afed_lightning.runs.audit import Audited, AuditSite
from afed_lightning.runs.monitoring import EvaluationSite
from afed_lightning.runs.resolve import all_keys, resolve
from afed_lightning.sweeps.sweep import SweepResult

DOCS = Path(__file__).parent


def markdown(header, rows):
    width = max(map(len, [header, *rows]))
    lines = [[cell.replace("|", "or") for cell in row] + [""] * (width - len(row)) for row in [header, *rows]]
    head, *body = ("| " + " | ".join(line) + " |\n" for line in lines)
    return head + "|---" * width + "|\n" + "".join(body)


def opening(title, source):
    return f"# {title}\n\nThis page is generated from {source} by `python docs/generate.py`.\n"


# The config.

CONFIG_OPENING = """
Every key is both a line in a YAML file, nested or dotted, and a flag such as `--train.rounds 50`. Flags win over each
`--config`, later files over earlier ones, and all of them over [the method's defaults](#each-methods-defaults).

- `--config` takes a path, or the name of a shipped file under `configs/`, such as `adult` or `paper/adult`.
- A list can be typed as `a b`, `a,b` or `'[a, b]'`. Relative paths start from the working folder.
- Setting one of `train.local_steps` and `train.local_epochs` clears the other.
- If a flag picks another method than a file names, the file's settings that this method lacks are dropped.
"""
CONFIG_CLOSING = """
Some defaults depend on other keys, or on the number of training rows n:

- `afed_gan` and `afed_g` take the `method.lam` above only under `method.penalty: printed`.
  Otherwise λ is adaptive, unless you give one.
- `method.budget` is 0.02 with adaptive λ, and for `scorecard` and `budget` when no limit is named.
- `method.folds` is 3 on tables and frozen backbones. On other images it is 1, or 3 under `method.solve_on: train`.
- You need not set the keys that repeat a run of an earlier format.
  They are set when [such a run](formats.md#versions) is opened.
- A null `server.weight_decay` is 0.1 × (25,000 / n)^¾, kept between 0.1 and 3.
- A null `train.sparsity` is 0.012 × (30,000 / n)^¾, kept between 0.012 and 0.07.
"""


def config_page():
    def shown(value):
        return "`" + json.dumps(value).strip('"') + "`"

    def row(key):
        return f"`{key.name}`", shown(key.default), key.wanted, key.help

    header, general = ("Key", "Default", "Takes", "Meaning"), all_keys(MethodConfig)
    text = opening("Config reference", "the settings' dataclasses") + CONFIG_OPENING
    for section, keys in groupby(general.values(), lambda key: key.name.rpartition(".")[0]):
        text += f"\n## {section or 'The run'}\n\n" + markdown(header, [row(key) for key in keys])

    methods, owners = {name: registry.settings_of(name) for name in registry.built_in()}, {}
    for name, settings in methods.items():
        for key in keys_of(settings).values():
            if key.name not in general:
                owners.setdefault(row(key), []).append(name)
    rows = [(*key, ", ".join(names)) for key, names in owners.items()]
    text += "\n## The methods' own settings\n\n" + markdown((*header, "Methods"), rows)

    def tuned(settings, kind):
        return ", ".join(f"{key} {shown(value)}" for key, value in settings.defaults.get(kind, {}).items())

    kinds = {"table": "Tables", "images": "Images", "features": "A frozen backbone, if not as for tables"}
    rows = [(f"`{name}`", *(tuned(settings, kind) for kind in kinds)) for name, settings in methods.items()]
    return text + "\n## Each method's defaults\n\n" + markdown(("Method", *kinds.values()), rows) + CONFIG_CLOSING


# The commands.

COMMANDS_OPENING = """
A command ends with status 0 when it succeeds, 1 when a run fails, 2 for a mistake in its input, 3 when a `--fail-on`
check fails, and 128 plus the signal's number when it is stopped.
"""


def parser_of(command):
    """Each command builds its parser inside `main`, so it is caught as it is about to print its help."""
    with patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help, suppress(SystemExit):
        cli.main([*command.split(), "--help"])
    return print_help.call_args.args[0]


def command_section(command, about):
    parser, general, rows, keys, subcommands = parser_of(command), all_keys(MethodConfig), [], [], ""
    for action in sorted(parser._actions, key=lambda action: bool(action.option_strings)):
        flag = action.option_strings[0] if action.option_strings else ""
        if isinstance(action, argparse._SubParsersAction):
            subcommands = "".join(command_section(f"{command} {sub.dest}", sub.help) for sub in action._choices_actions)
        elif action.metavar == "X" and (flag[2:] in general or flag.startswith("--method.")):
            keys.append(flag[2:])
        elif flag != "-h" and action.help != argparse.SUPPRESS:
            value = "" if action.nargs == 0 else action.metavar or ",".join(action.choices or [action.dest.upper()])
            usage = f"{flag} {value}{'…' * (action.nargs == '+')}".strip()
            rows.append((f"`{usage}`", (action.help or "").replace("%%", "%")))
    text = f"\n## afed {command}\n\n{about}\n" + ("\n" + markdown(("Argument", "Meaning"), rows) if rows else "")
    listed = ", ".join(f"`{key}`" for key in keys)
    if general.keys() <= set(keys):
        text += "\nIt also takes every [config key](config.md) as a flag.\n"
    elif keys:
        text += f"\nIt also takes these [config keys](config.md) as flags: {listed}.\n"
    return text + subcommands


def commands_page():
    sections = "".join(command_section(command, about) for command, about in cli.COMMANDS.items())
    return opening("Command reference", "the commands' `--help`") + COMMANDS_OPENING + sections


# The Python API.

PYTHON_OPENING = """
Import these names from `afed_lightning`, except for `Callback`, which is in `afed_callbacks`. The classes in
`afed_lightning.config` are public too. For examples, see [the notebook](notebook.ipynb) and the guides to
[your own model](how-to/use-your-own-model.md), [metric or client](how-to/add-a-metric-or-client.md),
[logger or callback](how-to/log-a-run.md), [method](how-to/write-a-method.md) and
[scikit-learn](how-to/use-scikit-learn.md).
"""
#: Any public name that is neither here nor a shipped method comes under the last heading.
PYTHON_SECTIONS = {
    "Training": "fit Result validate Validation sweep SweepResult Config FairClassifier",
    "Using a model": "load Model audit GroupCounts",
    "Errors": "InputError TrainingError Stopped",
    "Extending": "Callback Client register Method MethodConfig setting measurement Field Server",
}
#: Members that have no underscore because AFed calls them from other modules.
INTERNAL = {
    "Method": "on asks reads_weights reweights overrides mistakes",
    "Model": "evaluated rule_notes cautions predictions",
    "Phase": "extent",
    "Config": "trains_on",
    "FairClassifier": "set_fit_request set_score_request",
}
#: Records that users make themselves.
CONSTRUCTED = {"Bins", "ClientUpdate", "Field", "Objective", "Phase"}
#: Classes of which only these members are for users.
ONLY = {"Client": "forward configure_optimizers training_step validation_step log log_dict"}


def prose(docstring):
    """A Google-style docstring as Markdown."""
    text, *sections = re.split(r"^(Args|Attributes|Returns|Raises|Example):\n", docstring, flags=re.MULTILINE)
    for title, body in zip(sections[::2], map(dedent, sections[1::2]), strict=True):
        if title == "Example":
            text += f"```pycon\n{body.strip()}\n```\n\n"
        elif title == "Returns":
            text += f"Returns: {body.strip()}\n\n"
        else:
            entries = re.findall(r"^(\S+): (.*(?:\n .*)*)", body, re.MULTILINE)
            rows = [(f"`{name}`", " ".join(meaning.replace("|", "∣").split())) for name, meaning in entries]
            text += (
                markdown(({"Args": "Argument", "Attributes": "Attribute"}.get(title, title), "Meaning"), rows) + "\n"
            )
    return text.strip() + "\n"


def signature(function):
    """Without annotations, which would make most of them several lines long."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return re.sub(r"=<[^>]*>", "=…", str(inspect.Signature(parameters)))


def commented_attributes(owner):
    """The attributes that have a `#:` comment above them. One comment may describe several declarations in a row."""
    rows = []
    pattern = r"((?: *#: .*\n)+)( *(?:self\.)?[a-zA-Z].*\n(?: {4}[a-zA-Z]\w*: .*\n)*)"
    for comment, lines in re.findall(pattern, inspect.getsource(owner)):
        names = re.findall(r"^ *(?:self\.)?(\w+)", lines, re.MULTILINE)
        rows.append((", ".join(f"`{name}`" for name in names), " ".join(comment.replace("#:", "").split())))
    return rows


def python_entry(name, thing):
    if name == "UNIT":
        return f"\n### UNIT\n\n{dict(commented_attributes(protocol))['`UNIT`']} Give it to a `Field` as `unit`.\n"
    if not inspect.isclass(thing):
        return f"\n### {name}\n\n`{name}{signature(thing)}`\n\n{prose(inspect.getdoc(thing) or '')}"
    docstring = ast.get_docstring(ast.parse(inspect.getsource(thing)).body[0]) or ""
    constructor = f"`{name}{signature(thing)}`\n\n" if "Args:" in docstring or name in CONSTRUCTED else ""
    text = f"\n### {name}\n\n{constructor}{prose(docstring)}"
    if "Attributes:" not in docstring and (attributes := commented_attributes(thing)):
        text += "\n" + markdown(("Attribute", "Meaning"), attributes)
    for member in ONLY[name].split() if name in ONLY else vars(thing):
        value = getattr(thing, member, None)
        is_method = inspect.isfunction(value) or inspect.ismethod(value)
        is_property = hasattr(value, "fget") or hasattr(value, "attrname")
        if member[0] != "_" and member not in INTERNAL.get(name, "").split() and (is_method or is_property):
            call = signature(value) if is_method else ""
            text += (
                f"\n**`{name}.{member}{call}`**\n\n{prose(inspect.cleandoc(value.__doc__))}" if value.__doc__ else ""
            )
    return text


def python_page():
    public = {name: getattr(afed_lightning, name) for name in [*afed_lightning.__all__, "FairClassifier"]}
    public |= {"Callback": Callback, "Server": protocol.Server, "SweepResult": SweepResult}
    shipped = [
        name for name, thing in public.items() if inspect.isclass(thing) and afed_lightning.Method in thing.mro()[1:]
    ]
    sections = {title: names.split() for title, names in PYTHON_SECTIONS.items()}
    placed = {*shipped, *(name for names in sections.values() for name in names)}
    sections["Extending"] += [name for name in public if name not in placed]
    text = opening("Python reference", "the docstrings") + PYTHON_OPENING
    for title, names in sections.items():
        text += f"\n## {title}\n" + "".join(python_entry(name, public[name]) for name in names)
    listed = ", ".join(f"`{name}`" for name in shipped)
    return text + f"\n## Shipped methods\n\nYou can subclass any of the [shipped methods](algorithms.md): {listed}.\n"


# The algorithms.

ALGORITHMS_OPENING = """
[Choosing a method](methods.md) is the overview. Here x is a row, y its label and a its group. E is the extractor,
z = E(x) the latent, and f(z) the label head's probability. G and D are AFed's generator and discriminator, and z̃ is a
generated latent. Client k holds nₖ of n rows, and CE is cross-entropy.
"""
#: For each heading, the modules, and after a colon the classes and functions, whose docstrings define it.
ALGORITHMS = {
    "Limits and post-processing": [
        "fairness.constraints",
        "fairness.postprocessing",
        "fairness.multipliers:Multipliers,Search",
        "fairness.noisy:solve",
    ],
    "scorecard": [
        "learners.additive.newton:newton_step,smoothed,constrained,pair_evidence",
        "learners.additive.scorecard:Scorecard",
    ],
    "budget": ["methods.budget:PostProcessed"],
    "afed_gan and afed_g": [
        "methods.afed:AFed",
        "methods.penalties:mixup_slopes,oriented_penalty,pair_weights",
        "fairness.adaptive",
        "methods.afed_gan:discriminator_loss,generator_loss,score_error",
        "methods.afed_g:AFedG,head_loss,moment_loss",
    ],
    "fedreg": ["methods.fedreg:FedReg"],
    "fairfed": ["methods.fairfed:FairFed,distances,next_weights,reweighting"],
    "fedfb": ["methods.fedfb:FedFB,disparities,next_weights"],
    "fedgft": ["methods.fedgft:FedGFT,coefficients"],
    "central": ["methods.central:FairMixup"],
    "fedavg": ["methods.fedavg:FedAvg"],
    "fedprox": ["methods.fedprox:FedProx"],
    "moon": ["methods.moon:Moon,contrastive_loss"],
    "scaffold": ["methods.scaffold:Scaffold"],
    "qffl": ["methods.qffl:QFFL"],
    "local": ["methods.local:Local,LimitedLocal"],
}


def algorithms_page():
    def summary(node):
        return re.split(r"^(?:Args|Attributes|Returns):", ast.get_docstring(node), flags=re.MULTILINE)[0].strip()

    text = opening("Algorithms", "the docstrings of the methods") + ALGORITHMS_OPENING
    for title, sources in ALGORITHMS.items():
        text += f"\n## {title}\n"
        for source in sources:
            path, _, names = source.partition(":")
            file = path.replace(".", "/") + ".py"
            module = ast.parse((DOCS.parent / "afed_lightning" / file).read_text(encoding="utf-8"))
            defined = {node.name: node for node in ast.walk(module) if isinstance(node, ast.ClassDef | ast.FunctionDef)}
            text += f"\n### [{file}](../afed_lightning/{file})\n\n{summary(module)}\n"
            for name in filter(None, names.split(",")):
                text += f"\n**`{name}`**: {summary(defined[name])}\n"
    return text


# What leaves a site.

DISCLOSURES_OPENING = """
A real site handles only the requests of the job that it agreed to, and sends only these fields.
[For a privacy officer](officer.md) says what they can reveal.

| Seen as | Meaning |
|---|---|
| a sum | The server gets the total over all sites. Between real sites it goes through the secure sum |
| **by site** | The server gets each site's own value |
| if shared | Each site's own value, which a real site keeps unless it chooses to share it |

In a simulation one owner holds every site, so nothing is hidden: `central` pools the rows, `local` reads each site's
weights, `latents.plot` samples single rows, and a method of your own may pass any function to `measure`. A resumed
job of format 2 may also have sent `count_units`: its rows by 16 bits of a hash of `data.unit`. No new job can.
"""
SEEN = {"sum": "a sum", "site": "**by site**", "shared": "if shared"}


def disclosed(requests, *more):
    """A row for each field that a real site may send. Each of `more` gives a further cell for its request."""
    return [
        (f"`{request.name}`", request.when, field.about.rstrip("."), SEEN[field.seen], *(m(request) for m in more))
        for request in dict.fromkeys(requests)
        for field in request.fields.values()
        if not field.simulated
    ]


def measuring_requests(**privacy):
    """The requests of an audit and of an evaluation."""
    config = resolve({"data.sensitive": "group", "privacy": privacy})
    frame = pd.DataFrame({"decision": [0, 1], "score": [0.2, 0.8], "group": ["a", "b"]})
    audit = AuditSite(frame, config.data, Audited("decision", "score"), privacy=config.privacy)
    return [*audit.requests, *EvaluationSite(frame, config.data, privacy=config.privacy).requests]


def training_requests(name, **privacy):
    return registry.learner_for(resolve("adult", {"method.name": name, "privacy": privacy})).requests()


def disclosures_page():
    by_method = {name: training_requests(name) for name in registry.built_in() if name not in ("central", "local")}

    def methods(request):
        users = [name for name in by_method if request in by_method[name]]
        if len(users) >= len(by_method) - 1:
            return "all" if "scorecard" in users else "all but `scorecard`"
        return ", ".join(f"`{name}`" for name in users)

    schema = [request for request in data_requests.AT_REAL_SITES if request is not data_requests.COUNT_UNITS]
    trained = [request for requests in by_method.values() for request in requests]
    counted = [request for request in measuring_requests() if request not in schema]
    private = disclosed(
        [*data_requests.UNDER_PRIVACY, *training_requests("scorecard", epsilon=1), *measuring_requests(epsilon=1)]
    )
    noisy = [(*row[:3], row[3].replace("a sum", "a sum, with noise")) for row in private if row[3] != "if shared"]
    header = ("Request", "When", "Content", "Seen as")
    tables = {
        "Schema inference": markdown(header, disclosed(schema)),
        "Training and the final metrics": markdown((*header, "Methods"), disclosed(trained, methods)),
        "An audit or an evaluation, once the label and groups are inferred": markdown(header, disclosed(counted)),
        "Under differential privacy, from start to end": markdown(header, noisy),
    }
    text = opening("What leaves a site", "the requests' declarations") + DISCLOSURES_OPENING
    return text + "".join(f"\n## {title}\n\n{table}" for title, table in tables.items())


# Tables within other pages.


def sizes_table():
    sizes = {
        "Training rows": limits.ROWS,
        "Columns": limits.COLUMNS,
        "Bytes in a text file or workbook, unpacked": limits.FILE_BYTES,
        "Categories in a column": limits.CATEGORIES,
        "Inputs in an encoded row": limits.WIDTH,
        "Groups": limits.GROUPS,
        "Strata": limits.STRATA,
        "Simulated sites": limits.SITES,
        "Pixels in an image": limits.PIXELS,
        "Bytes in an image": limits.IMAGE_BYTES,
    }
    return markdown(("What", "At most"), [(what, f"{most:,}") for what, most in sizes.items()])


def headline_table():
    adult, cases = (pd.read_csv(DOCS / "results" / name) for name in ("adult.csv", "limits.csv"))
    adult = adult.rename(columns={"test_accuracy": "accuracy", "test_dp_gap": "gap"})
    tight = adult[adult.value == 0.01]
    lines = {
        "`fedavg`: a network with no fairness": adult[adult.label == "fedavg"],
        "`scorecard`: a table of points, with the gap limited to 0.01": tight[tight.label == "scorecard"],
        "`budget`: a network, with the same limit": tight[tight.label == "budget"],
        "`afed_gan`: the paper's method, aiming at 0.02": cases[cases.label == "afed_gan, Adult"],
    }
    rows = [(name, f"{runs.accuracy.mean():.1%}", f"{runs.gap.mean():.3f}") for name, runs in lines.items()]
    return markdown(("Method", "Accuracy", "Gap"), rows)


def cell(runs):
    accuracy, gap = 100 * runs.test_accuracy, runs[f"test_{runs.fairness.iloc[0]}_gap"]
    text = f"{accuracy.mean():.1f} ±{accuracy.std():.1f}"
    text += f" / {gap.mean():.3f} ±{gap.std():.3f}" if gap.notna().any() else ""
    value = runs.value.iloc[0]
    return ("" if pd.isna(value) else f"*{value:g}*: ") + text + (" †" if runs.collapsed.any() else "")


def limits_table(results):
    """For benchmarks/limits.py, whose runs are judged on several gaps."""
    rows = []
    for label, runs in results.groupby("label", sort=False):
        gaps = runs.filter(regex="^gap").dropna(axis=1, how="all")
        shown = [f"{gap.mean():.3f} ±{gap.std():.3f}{name[3:].replace('_', ' by ', 1)}" for name, gap in gaps.items()]
        accuracy = f"{100 * runs.accuracy.mean():.1f} ±{100 * runs.accuracy.std():.1f}"
        accuracy += " †" if runs.collapsed.any() else ""
        free = "" if runs.unconstrained.isna().all() else f"{100 * runs.unconstrained.mean():.1f}"
        rows.append([label, str(len(runs)), accuracy, free, "; ".join(shown).replace("by site", "at the worst site")])
    return markdown(["Case", "Runs", "Accuracy %", "With no limit", "Gap"], rows)


def results_table(name, *budgets):
    results = pd.read_csv(path := DOCS / "results" / name)
    if "seed" not in results:
        return markdown(list(results), pd.read_csv(path, dtype=str, keep_default_na=False).to_numpy().tolist())
    if "unconstrained" in results:
        return limits_table(results)
    if budgets:
        results = results[~results.method.isin(["budget", "scorecard"]) | results.value.isin(map(float, budgets))]
    if results.grid.isna().all():
        lines = results.groupby("label", sort=False)
        rows = [[label, *(cell(runs) for _, runs in line.groupby("value", dropna=False))] for label, line in lines]
        return markdown(["Method", "*Setting*: accuracy % / gap"], rows)
    key, lines = results.grid.iloc[0], results.groupby(["label", "value"], sort=False, dropna=False)
    rows = [[label, *(cell(runs) for _, runs in line.groupby(key))] for (label, _), line in lines]
    return markdown([f"`{key}`", *(f"{value:g}" for value in sorted(set(results[key])))], rows)


WHOLE_PAGES = {
    "algorithms.md": algorithms_page,
    "commands.md": commands_page,
    "config.md": config_page,
    "disclosures.md": disclosures_page,
    "python.md": python_page,
}
TABLES = {"sizes": sizes_table, "headline": headline_table}


def pages():
    """What each page that has a generated part should hold, by its path."""

    def filled(comment):
        name, *arguments = comment[1].split()
        return f"<!-- {comment[1]} -->\n" + (TABLES[name]() if name in TABLES else results_table(name, *arguments))

    texts = {DOCS / name: page() for name, page in WHOLE_PAGES.items()}
    for path in (DOCS.parent / "README.md", DOCS / "formats.md", DOCS / "results.md"):
        texts[path] = re.sub(r"<!-- ([^>]*) -->\n(?:\|.*\n)*", filled, path.read_text(encoding="utf-8"))
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
