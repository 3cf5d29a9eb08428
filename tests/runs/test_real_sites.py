import json

import numpy as np

from afed_lightning import audit, fit
from tests.sites.consortium import THREE, Offices, succeed

KEYS = {"sensitive": "sex", "weight": "w", "control": "degree"}
FLAGS = [f"--data.{key}={value}" for key, value in KEYS.items()]


def test_a_weighted_audit_and_a_comparison_of_two_runs_across_sites_equal_those_of_the_pooled_rows(tmp_path):
    with Offices(tmp_path) as offices:
        keys = {"data.label": "hired", "data.sensitive": "sex", "data.site": "office", "wandb.mode": "disabled"}
        keys |= {"method.name": "scorecard", "method.alone": False}
        new, old = (
            fit(keys, {"method.budget": budget, "out": tmp_path / name}, data=offices.rows, progress=False).model
            for name, budget in [("new", 0.05), ("old", 1)]
        )
        rows = offices.rows.assign(w=np.arange(len(offices.rows)) % 7 + 0.5)
        rows["offered"] = np.where(rows.skill > 0, "yes", "no")
        for site in THREE:
            offices.write(site, rows)
        audited = ["audit", "--prediction=offered", "--score=skill", "--data.label=hired"]
        compared = ["evaluate", tmp_path / "new", "--against", tmp_path / "old"]
        for command in (audited, compared):
            out = tmp_path / f"{command[0]}.json"
            succeed(offices.serve(*command, *FLAGS, "--out", out), *offices.join_all(out=command[0]))

    pooled = rows.drop(columns="office")
    assert offices.read("audit.json") == audit(pooled, "offered", score="skill", label="hired", **KEYS)
    assert offices.read("evaluate.json") == json.loads(json.dumps(new.evaluate(pooled, against=old, **KEYS)))
    assert offices.read("north/evaluate/evaluation.json")["against"]["rows"] == 400
