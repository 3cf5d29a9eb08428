"""A scorecard across real sites, each a process of its own."""

from afed_lightning.cli import main
from tests.sites.consortium import COLUMNS, Offices, succeed

JOB = [*COLUMNS, "--method.name=scorecard", "--method.budget=0.05", "--model.increasing=skill", "--data.validation=0"]


def test_real_sites_get_the_pooled_model_and_their_consent_names_the_two_way_tables(tmp_path):
    with Offices(tmp_path) as offices:
        sites = offices.join_all()
        succeed(offices.fit("--data.test=0", job=JOB), *sites)
    offices.rows.drop(columns="office").to_csv(pooled := tmp_path / "pooled.csv", index=False)
    alone = [f"--data.path={pooled}", "--data.test=0", "--partition.clients=1", f"--out={tmp_path / 'pooled'}"]
    assert main(["fit", *JOB, *alone]) == 0
    expected = (tmp_path / "pooled/model.safetensors").read_bytes()
    assert (tmp_path / "north/joint/model.safetensors").read_bytes() == expected
    assert offices.read("run/model.json")["decision"] == offices.read("pooled/model.json")["decision"]
    assert "XᵀWX" in (tmp_path / "output-1").read_text("utf-8")


def test_real_sites_with_too_few_rows_for_the_cells_send_no_sums(tmp_path):
    with Offices(tmp_path, sizes=(6, 6, 6)) as offices:
        offices.join_all()
        coordinator = offices.fit("--data.test=0", "--data.min_count=2", job=JOB)
        coordinator.process.join(120)
    assert coordinator.process.exitcode == 2
    assert "more than a third" in " ".join((tmp_path / "output-4").read_text("utf-8").split())
    responses = str(offices.log("north", "answer"))
    assert "count_rows" in responses
    assert "newton_sums" not in responses
