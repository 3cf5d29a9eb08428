"""The manual's recipe for serving an exported ONNX file, with pandas and onnxruntime alone."""

import json

import pandas as pd


def prepare(cells, how):
    if how["type"] == "date":
        dates = pd.to_datetime(cells, errors="coerce", utc=True, format="mixed", dayfirst=how["day_first"])
        return ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)
    if how["type"] == "number":
        thousands = "," if how["decimal"] == "." else "."
        plain = cells.str.lower().replace({"true": "1", "false": "0"})
        plain = plain.str.replace(rf"[\s$€£%{thousands}]", "", regex=True).str.replace(",", ".")
        numbers = pd.to_numeric(plain, errors="coerce").astype(float)
        return numbers.mask(cells.str.contains("%"), numbers * how["percent"]).to_numpy(float)
    return cells.to_numpy(object)


def serve_file(session, path):
    inputs = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    feed = {name: prepare(rows[how["column"]], how) for name, how in inputs.items()}
    return session.run(["score", "prediction"], feed)
