"""Small made-up data in the layouts of the real sets. Each writer returns what `data.path` should be.

Pictures are noise with a tint: red shows the label, and blue the group.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

FAIRFACE_RACES = ["White", "Black", "East Asian", "Indian", "Latino_Hispanic"]


def loans(rows=120, seed=0):
    """A table with one column of each kind."""
    random = np.random.default_rng(seed)
    income = (random.random(rows) * 90_000).round(2)
    days = pd.to_timedelta(random.integers(0, 900, rows), "D")
    return pd.DataFrame(
        {
            "age": random.integers(18, 80, rows),
            "income": income,
            "rate": random.integers(1, 200, rows) / 10,
            "opened": (pd.Timestamp("2019-01-01") + days).strftime("%Y-%m-%d"),
            "job title": random.choice(["clerk", "café owner", "driver, bus", 'the "boss"'], rows),
            "sex": random.choice(["Male", "Female"], rows),
            "branch": random.choice(["North", "South", "East"], rows),
            "approved": (income + random.normal(0, 25_000, rows) > 45_000).astype(int),
        }
    )


def picture(path, label=0, group=0, seed=0, size=(20, 24)):
    noise = np.random.default_rng(seed).integers(0, 96, (size[1], size[0], 3))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + np.array([150 * label, 0, 150 * group])).astype(np.uint8)).save(path)


def backbone(folder, **normalisation):
    """A vision transformer of one narrow layer, with random weights."""
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=8, **sizes)).save_pretrained(folder)
    transformers.ViTImageProcessor(**normalisation).save_pretrained(folder)
    return folder


def utkface(folder, count=120):
    for i in range(count):
        gender, race = i % 2, (0, 1, 0, 2, 0, 3)[i // 2 % 6]
        name = f"{20 + i % 50}_{gender}_{race}_2017011000{i:07}.jpg.chip.jpg"
        picture(folder / "UTKFace" / name, gender, race > 0, seed=i)
    return folder


def class_folders(folder, classes=("bird", "cat", "dog"), **each):
    """Red shows the class's place. `each` is the pictures of a class, by the name of their split's folder."""
    for split, count in (each or {"train": 40, "test": 10}).items():
        for place, name in enumerate(classes):
            for i in range(count):
                picture(folder / split / name / f"{i}.png", place / (len(classes) - 1), seed=[i, place, len(split)])
    return folder


def fairface(folder, train=100, val=40):
    for part, count in (("train", train), ("val", val)):
        rows = []
        for i in range(count):
            female, race = i % 2, FAIRFACE_RACES[0 if i % 4 < 2 else 1 + i // 4 % 4]
            picture(folder / part / f"{i + 1}.jpg", female, race != "White", seed=[i, len(part)])
            rows.append([f"{part}/{i + 1}.jpg", "20-29", ("Male", "Female")[female], race, True])
        table = pd.DataFrame(rows, columns=["file", "age", "gender", "race", "service_test"])
        table.to_csv(folder / f"fairface_label_{part}.csv", index=False)
    return folder


def celeba(folder, people=(45, 6, 9), each=2, kaggle=False):
    """`people` in the official training, validation and test splits."""
    attributes, identities, splits = [], [], []
    for person, split in enumerate(np.repeat([0, 1, 2], people)):
        for i in range(person * each, (person + 1) * each):
            name, male, wavy = f"{i + 1:06}.jpg", person % 2, int(i % 3 == 0)
            picture(folder / "img_align_celeba" / name, wavy, male, seed=i)
            attributes.append([name, *(2 * np.array([male, i % 2, wavy]) - 1)])
            identities.append(f"{name} {person + 1}\n")
            splits.append([name, split])
    names = ["Male", "Smiling", "Wavy_Hair"]
    if kaggle:
        for stem, rows, titles in (
            ("attr_celeba", attributes, names),
            ("eval_partition", splits, ["partition"]),
        ):
            pd.DataFrame(rows, columns=["image_id", *titles]).to_csv(folder / f"list_{stem}.csv", index=False)
        return folder
    lines = [str(len(attributes)), " ".join(names) + " "]
    lines += [name + "".join(f"{value:3}" for value in values) for name, *values in attributes]
    (folder / "list_attr_celeba.txt").write_bytes("".join(f"{line}\r\n" for line in lines).encode())
    (folder / "identity_CelebA.txt").write_text("".join(identities))
    (folder / "list_eval_partition.txt").write_text("".join(f"{name} {split}\n" for name, split in splits))
    return folder


def compas(folder, rows=400):
    random = np.random.default_rng(0)
    priors = random.poisson(3, rows)
    again = (priors + random.normal(0, 2, rows) > 3).astype(int)
    table = pd.DataFrame(
        {
            "id": np.arange(1, rows + 1),
            "sex": random.choice(["Male", "Female"], rows),
            "age": random.integers(18, 70, rows),
            "race": random.choice(["African-American", "Caucasian", "Hispanic"], rows, p=[0.5, 0.4, 0.1]),
            **{f"juv_{kind}_count": random.poisson(0.3, rows) for kind in ("fel", "misd", "other")},
            "priors_count": priors,
            "days_b_screening_arrest": random.choice([-1, 0, 30, -31, np.nan], rows, p=[0.4, 0.3, 0.1, 0.1, 0.1]),
            "c_charge_degree": random.choice(["F", "M", "O"], rows, p=[0.6, 0.35, 0.05]),
            "is_recid": np.where(random.random(rows) < 0.05, -1, again),
            "two_year_recid": again,
        }
    )
    table.insert(len(table.columns) - 1, "priors_count", priors, allow_duplicates=True)
    return _saved(table, folder / "compas-scores-two-years.csv")


def acs(folder, rows=600):
    random = np.random.default_rng(0)
    highest = {
        "AGEP": 80,
        "COW": 8,
        "SCHL": 24,
        "MAR": 5,
        "OCCP": 12,
        "POBP": 9,
        "RELP": 6,
        "WKHP": 60,
        "SEX": 2,
    }
    table = pd.DataFrame({name: 1.0 + random.integers(top, size=rows) for name, top in highest.items()})
    table["RAC1P"] = 1.0 + random.integers(4, size=rows)
    table["PINCP"] = table.SCHL - 3 * table.SEX + random.normal(0, 5, rows) > 9
    table["STATE"] = random.choice(["AK", "DE", "VT"], rows)
    return _saved(table, folder / "acs_income_2018.csv")


def _saved(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)
    return path


#: By the name of the shipped config that reads them.
WRITERS = {"utkface": utkface, "fairface": fairface, "celeba": celeba, "compas": compas, "acs": acs}
WRITERS |= {"cifar10": class_folders}
