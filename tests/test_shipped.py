"""Every shipped config runs, and so does a method that another package ships."""

import lzma
from pathlib import Path

import pytest

from afed_lightning import fit, sweep
from afed_lightning.cli import main
from afed_lightning.config.layers import read_yaml
from afed_lightning.methods import registry
from afed_lightning.runs.resolve import resolve
from tests.data import made_up

ROOT = Path(__file__).parents[1]
CONFIGS = sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "configs").rglob("*.yaml"))
BRIEF = {"train.rounds": 1, "train.local_steps": 1, "train.batch_size": 32, "wandb.mode": "disabled"}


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
    brief |= {} if Path(config).stem in ("moon", "budget", "scorecard", "cifar10") else {"method.lam": 1}
    if Path(config).stem == "scorecard":
        brief = {key: value for key, value in brief.items() if not key.startswith("train.")}
    grid = {key: values[:1] for key, values in content.get("grid", {}).items()}
    results = sweep(ROOT / config, brief, grid=grid, seeds=[0], workers=0, progress=False).results
    assert set(results.status) == {"finished"}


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
