"""The manual's examples run from an installed wheel, its generated parts are current, and it stays short."""

import json
import multiprocessing
import os
import re
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from afed_lightning import fit, load
from tests import manual
from tests.data import made_up
from tests.manual import ROOT, SITES, afed

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
APPENDIX = {"results.md", "performance.md"}
REFERENCE = {"algorithms.md", "commands.md", "config.md", "disclosures.md", "formats.md", "python.md"}
#: These have tests of their own, which also check what the page says of the result.
CHECKED = {"tutorial.md", "export-a-model.md"}
#: The tests download nothing, so a tiny backbone stands in for this one.
BACKBONE = "facebook/dinov2-small"


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder, outside the checkout, into which pip has installed a newly built wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--ignore-installed"]
    subprocess.run([*install, "--target", folder / "site", *folder.glob("*.whl")], check=True, capture_output=True)
    return folder / "site"


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """What the pages take their reader to have: the example files, a model of the loans, and three sites' keys."""
    folder = tmp_path_factory.mktemp("reader")
    subprocess.run([sys.executable, DOCS / "example_files.py"], cwd=folder, check=True)
    loans, new = (pd.read_csv(folder / name, dtype=str, keep_default_na=False) for name in ("loans.csv", "new.csv"))
    new.loc[::7, "income"] = "Exempt"
    new.to_csv(folder / "new.csv", index=False)

    keys = {"path": folder / "loans.csv", "label": "repaid", "sensitive": "sex", "drop": ["approved", "old_score"]}
    # A page checks the limit on new rows, so this follows the manual's advice for that.
    method = {"name": "scorecard", "budget": 0.05, "confidence": 0.9}
    fit({"data": keys, "method": method, "wandb.mode": "disabled", "out": folder / "runs/loans"}, progress=False)
    for site in SITES:
        loans[loans.branch == site].to_csv(folder / f"{site}.csv", index=False)
        afed("keys", "new", str(folder / site), "--site", site)
        shutil.copy(folder / site / "request.pem", folder / f"{site}.pem")
    return folder


@pytest.fixture(scope="module")
def follow(installed, readers_files):
    """Runs a page in a folder of its own. All pages share one process, since importing torch takes seconds."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), manual.use_wheel, (str(installed),)) as pool:

        def follow(page, folder):
            if page.name != "tutorial.md":
                makes_it = ["runs"] if "--out runs/loans" in text_of(page) else []
                shutil.copytree(readers_files, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(*makes_it))
            stand_ins = {BACKBONE: str(made_up.backbone(folder / "backbone"))} if BACKBONE in text_of(page) else {}
            return pool.submit(manual.run, str(page), folder, stand_ins).result(600)

        yield follow


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("```(bash|python)", text_of(page)) and page.name not in APPENDIX | CHECKED],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run(follow, page, tmp_path):
    follow(page, tmp_path)


def test_the_tutorial_runs_in_an_empty_folder_and_shows_what_it_says(follow, tmp_path):
    printed, _ = follow(DOCS / "tutorial.md", tmp_path)
    (verdict,) = re.findall(r"```text\n(.*?)```", text_of(DOCS / "tutorial.md"), re.DOTALL)
    # Another processor may round the last digits differently.
    assert re.sub(r"[\d\s]", "", verdict) in re.sub(r"[\d\s]", "", printed)
    trial, joint = (json.loads(text_of(tmp_path / f"runs/{run}/summary.json"))["test"] for run in ("trial", "joint"))
    assert (joint["accuracy"], joint["dp_gap"]) == pytest.approx((trial["accuracy"], trial["dp_gap"]))
    assert "The joint model" in text_of(tmp_path / "north.log")
    assert list(pd.read_csv(tmp_path / "decisions.csv")) == [
        "id",
        "score",
        "prediction",
        "margin",
        "reason_1",
        "reason_2",
    ]
    assert "Chooses whom to invite" in text_of(tmp_path / "card.html")


def test_the_onnx_recipe_gives_the_decisions_of_predict(follow, tmp_path):
    _, served = follow(DOCS / "how-to/export-a-model.md", tmp_path)
    model = load(tmp_path / "runs/loans")
    assert {"customer_since", "region"} <= {column.name for column in model.predictor.schema.inputs}
    with pytest.warns(UserWarning, match="Exempt"):
        expected = model.predict(tmp_path / "new.csv")
    assert [model.classes[index] for index in served["prediction"]] == expected.prediction.tolist()
    assert served["score"] == pytest.approx(expected.score.to_numpy(), abs=1e-6)


def test_the_notebook_goes_from_a_frame_to_a_front_and_a_card(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(installed))
    notebook = nbformat.read(DOCS / "notebook.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
    assert "schooling" in text_of(tmp_path / "card.html")


def test_the_wheel_has_the_command_the_configs_and_adult_and_no_generic_name(installed, tmp_path):
    names = {path.name for path in installed.iterdir() if path.suffix != ".dist-info"}
    assert names == {"afed_lightning", "afed_callbacks", "bin"}
    command, environment = [installed / "bin/afed", "data", "--config", "adult"], {"PYTHONPATH": str(installed)}
    assert "Female" in subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment, text=True)


def test_the_generated_parts_are_current():
    for page, text in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert text_of(page) == text, f"{page.name} is stale: run python docs/generate.py"


def test_every_stored_table_is_shown():
    assert all(f"<!-- {table.name}" in text_of(DOCS / "results.md") for table in (DOCS / "results").glob("*.csv"))


def test_every_field_of_a_summary_is_in_the_reference(readers_files):
    summary, reference = json.loads(text_of(readers_files / "runs/loans/summary.json")), text_of(DOCS / "formats.md")
    assert [field for field in [*summary, *summary["test"]] if f"`{field}`" not in reference] == []


def test_the_manual_is_short():
    words = {page: len(text_of(page).split()) for page in PAGES if page.name not in APPENDIX | REFERENCE}
    assert sum(words.values()) <= 16_000
    assert [page.name for page, count in words.items() if page.parent.name == "how-to" and count > 610] == []


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()}" not in text_of(PAGES[0])] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)\)", text_of(page)):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", text_of(path), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
