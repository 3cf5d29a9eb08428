"""Writes the made-up files that the manual's examples read, into the current folder."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

rng = np.random.default_rng(0)


def applicants(rows):
    choices = {
        "sex": ["F", "M"],
        "race": ["White", "Black", "Asian"],
        "branch": ["north", "south", "east"],
        "purpose": ["car", "home", "study"],
        "debt_band": ["<20%", "20%-<30%", "30%-<50%"],
    }
    table = pd.DataFrame({name: rng.choice(values, rows) for name, values in choices.items()})
    table["age"] = rng.integers(20, 70, rows)
    table["income"] = (rng.normal(50, 12, rows) + 5 * (table.sex == "M")).round(1)
    table["hours"] = (rng.normal(35, 4, rows) + 6 * (table.sex == "M")).round()
    days = rng.integers(0, 1500, rows)
    table["customer_since"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y")
    table["region"] = rng.choice(["NA", "EU", "SA"], rows)
    merit = (table.income - 52) / 6 + (table.hours - 38) / 6 - (days - 750) / 500 + (table.region == "NA")
    table["old_score"] = (1 / (1 + np.exp(-merit - rng.normal(0, 2, rows)))).round(4)
    table["approved"] = np.where(table.old_score > 0.5, "yes", "no")
    table["repaid"] = np.where(merit + rng.logistic(0, 1, rows) > 0, "yes", "no")
    return table


def patients(rows):
    table = pd.DataFrame({"sex": rng.choice(["F", "M"], rows), "age": rng.integers(20, 90, rows)})
    table["visits"] = rng.poisson(2 + (table.sex == "M"))
    table["readmitted"] = table.age / 25 + table.visits / 2 + rng.logistic(0, 1, rows) > 6.5
    return table


def photos(rows):
    """Noise stands in for photographs, a little brighter where the label is true."""
    table = pd.DataFrame({"sex": rng.choice(["F", "M"], rows), "smiling": rng.random(rows) < 0.5})
    table["file"] = [f"photos/{row}.png" for row in range(rows)]
    Path("photos").mkdir()
    for file, smiling in zip(table.file, table.smiling, strict=True):
        Image.fromarray(rng.integers(0, 200 + 56 * smiling, (16, 16, 3), np.uint8)).save(file)
    return table


if __name__ == "__main__":
    if any(Path().iterdir()):
        raise SystemExit("Run this in an empty folder, so that it overwrites nothing.")
    applicants(2400).to_csv("loans.csv", index=False)
    applicants(1200).to_csv("march.csv", index=False)
    applicants(1200).drop(columns=["sex", "approved", "repaid"]).to_csv("new.csv", index_label="id")
    patients(2400).to_csv("patients.csv", index=False)
    photos(120).to_csv("photos.csv", index=False)
