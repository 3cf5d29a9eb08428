"""A frozen backbone across real sites."""

import shutil

import pandas as pd

from afed_lightning import load
from tests.data import made_up
from tests.sites.consortium import succeed
from tests.sites.rehearsal import Rehearsal


def test_sites_train_and_evaluate_with_their_own_copy_of_a_backbone(tmp_path):
    backbone = made_up.backbone(tmp_path / "tiny")
    with Rehearsal(tmp_path) as offices:
        for number, site in enumerate(offices.sites):
            rows = pd.DataFrame({"file": f"{site}/{i}.png", "ill": i % 2, "sex": "fm"[i // 2 % 2]} for i in range(60))
            rows.to_csv(offices.files / f"{site}.csv", index=False)
            for i, row in rows.iterrows():
                made_up.picture(offices.files / row.file, row.ill, row.sex == "m", seed=[number, i])
        job = ["--data.name=images", "--data.label=ill", "--data.size=16", "--method.name=fedavg"]
        own = ["--data.cache", tmp_path / "cache", "--model.backbone", shutil.copytree(backbone, tmp_path / "copy")]
        succeed(offices.fit(*job, "--model.backbone", backbone), *offices.join_all(*own))

        shutil.rmtree(backbone)
        evaluation = offices.serve("evaluate", tmp_path / "run", "--out", tmp_path / "found.json")
        succeed(evaluation, *offices.join_all(*own, out="evaluated"))
    shutil.rmtree(tmp_path / "copy")
    assert offices.read("found.json")["accuracy"] > 0.9
    assert load(tmp_path / "north" / "joint").evaluate(offices.files / "east.csv")["accuracy"] > 0.9
