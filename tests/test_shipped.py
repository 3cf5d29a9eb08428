"""Every shipped config, every command in the README and every example in the docs runs."""

import lzma
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import afed_lightning
from afed_lightning import fit, sweep
from afed_lightning.cli import COMMANDS, main
from afed_lightning.config.layers import read_yaml
from afed_lightning.methods import registry
from afed_lightning.runs.resolve import resolve
from tests import results_tables
from tests.config import reference
from tests.data import made_up
from tests.training import applicants

ROOT = Path(__file__).parents[1]
CONFIGS = sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "configs").rglob("*.yaml"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BRIEF = {"train.rounds": 1, "train.local_steps": 1, "train.batch_size": 32, "wandb.mode": "disabled"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """Made-up files in the layout of each set that is not bundled, and the first rows of Adult."""
    folder = tmp_path_factory.mktemp("sets")
    for name in made_up.WRITERS:
        (folder / name).mkdir()
    for packed in (ROOT / "afed_lightning/data/sets/bundled").glob("adult.*.xz"):
        (folder / packed.stem).write_bytes(b"\n".join(lzma.decompress(packed.read_bytes()).splitlines()[:800]))
    return {"adult": folder} | {name: write(folder / name) for name, write in made_up.WRITERS.items()}


@pytest.mark.parametrize("config", CONFIGS)
def test_a_shipped_config_runs(tmp_path, stand_ins, monkeypatch, config):
    content = read_yaml(ROOT / config)
    data = resolve(content.get("base", ROOT / config)).data
    name = "acs" if data.name == "table" else data.name
    brief = BRIEF | {"data.cache": tmp_path / "cache", "out": tmp_path / "out"}
    brief |= {"data.path": stand_ins[name], "data.size": 16} if name in stand_ins else {}
    if "backbone" in content.get("model", {}):
        brief["model.backbone"] = made_up.backbone(tmp_path / "backbone")
    if "methods" not in content:
        # UMAP is an extra that the tests do not install.
        brief |= {"latents.plot": "pca"} if "latents" in content else {}
        assert fit(ROOT / config, brief, progress=False).summary["test"]["rows"] > 0
        return
    brief |= {} if Path(config).stem in ("moon", "budget", "cifar10") else {"method.lam": 1}
    grid = {key: values[:1] for key, values in content.get("grid", {}).items()}
    results = sweep(ROOT / config, brief, grid=grid, seeds=[0], workers=0, progress=False).results
    assert set(results.status) == {"finished"}


def test_the_readmes_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loans = applicants().rename(columns={"hired": "approved", "office": "branch"})
    loans.to_csv("loans.csv", index=False)
    loans.to_csv("march.csv", index=False)
    loans.drop(columns=["approved", "sex"]).assign(id=loans.index).to_csv("new.csv", index=False)
    script = "".join(blocks(ROOT / "README.md", "bash")).replace("\\\n", " ")
    commands = [words for line in script.splitlines() if (words := shlex.split(line, comments=True))]
    brief = [f"--{key}={value}" for key, value in BRIEF.items()]
    extra = {"fit": brief, "sweep": [*brief, "--workers=0", "--seeds", "0"]}
    for program, *arguments in commands:
        if arguments[0] in ("keys", "join") or "--serve.keys" in arguments:
            # These need several machines. tests/sites runs them as processes.
            assert arguments[0] in COMMANDS
        elif program == "afed":
            assert main([*arguments, *extra.get(arguments[0], [])]) == 0, arguments
        elif program == "make":
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
        else:
            assert program == "source"
    assert list(pd.read_csv("decisions.csv")) == ["id", "score", "prediction", "margin", "reason_1", "reason_2"]


def test_the_api_pages_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    page, scope = ROOT / "docs/python.md", {"__name__": __name__}
    exec("\n".join(blocks(page, "python")), scope)
    assert scope["result"].summary["method"] == "adversarial"
    assert scope["result"].config.train.stack
    assert all(getattr(afed_lightning, name) for name in afed_lightning.__all__)


def test_the_sweep_pages_file_is_accepted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").write_text(blocks(ROOT / "docs/sweeps.md", "yaml")[0])
    assert main(["sweep", "--config", "mine.yaml", "--dry-run"]) == 0
    assert "54 runs in" in capsys.readouterr().out


def test_the_pages_onnx_example_gives_the_decisions_of_predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = ROOT / "tests/fixtures/format-2"
    model = afed_lightning.load(stored / "budget")
    number = next(column.name for column in model.predictor.schema.inputs if column.levels)
    rows = pd.read_csv(stored / "rows.csv", dtype={number: str})
    rows.loc[::7, number] = "Exempt"
    rows.to_csv("new.csv", index=False)
    assert main(["export", str(stored / "budget"), "--out", "loans.onnx"]) == 0
    scope = {}
    exec(next(block for block in blocks(ROOT / "docs/using.md", "python") if "onnxruntime" in block), scope)
    with pytest.warns(UserWarning, match="Exempt"):
        expected = model.predict("new.csv")
    assert [model.classes[index] for index in scope["prediction"]] == expected.prediction.tolist()
    assert scope["score"] == pytest.approx(expected.score.to_numpy(), abs=1e-6)


def test_a_method_reaches_the_command_through_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "plug-1.dist-info").mkdir()
    (tmp_path / "plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    entry = "[afed.methods]\nplugged = afed_lightning.methods.fedprox:FedProx\n"
    (tmp_path / "plug-1.dist-info/entry_points.txt").write_text(entry)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    options = ["--method.name=plugged", "--method.mu=3", *(f"--{key}={value}" for key, value in BRIEF.items())]
    assert main(["fit", "--config", "toy", *options, "--out", str(tmp_path / "run")]) == 0
    assert resolve(tmp_path / "run/config.yaml").method.mu == 3


def test_the_config_reference_is_that_of_the_dataclasses():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "run python -m tests.config.reference"


def test_the_results_page_shows_the_committed_tables():
    shown = results_tables.PAGE.read_text(encoding="utf-8")
    assert shown == results_tables.page(), "run python -m tests.results_tables"
    assert all(f"<!-- {table.name}" in shown for table in (ROOT / "docs/results").glob("*.csv"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_wheel_holds_the_configs_and_adult_and_no_generic_name(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    installed = {path.name for path in (tmp_path / "site").iterdir() if path.suffix != ".dist-info"}
    assert installed == {"afed_lightning", "afed_callbacks"}
    command = [sys.executable, "-m", "afed_lightning", "data", "--config", "adult"]
    assert "Female" in subprocess.run(command, cwd=tmp_path / "site", check=True, capture_output=True, text=True).stdout
