"""However a table is written, training and prediction see the same rows as in the clean file."""

import bz2
import csv
import gzip
import io
import lzma
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from afed_lightning.data import readers
from afed_lightning.data.cells.numbers import read_numbers
from afed_lightning.data.readers.header import Expected
from afed_lightning.errors import InputError
from tests.data import made_up
from tests.data.loading import dense, load, one_chunk, said

FRAME = made_up.loans()
TEXT = FRAME.to_csv(index=False)
GERMAN = str.maketrans(",.", ".,")


def written(frame=FRAME, **options):
    return frame.to_csv(**{"index": False} | options).encode()


def respelt(name, spell, **options):
    return written(FRAME.assign(**{name: [spell(value) for value in FRAME[name]]}), **options)


def in_turn(name, spellings):
    cells = [spellings[value][row % len(spellings[value])] for row, value in enumerate(FRAME[name])]
    return written(FRAME.assign(**{name: cells}))


def dated(pattern):
    return respelt("opened", lambda day: pd.Timestamp(day).strftime(pattern))


def workbook():
    content = io.BytesIO()
    with pd.ExcelWriter(content) as writer:
        pd.DataFrame({"Notes": ["Exported on Monday"]}).to_excel(writer, sheet_name="About")
        FRAME.assign(opened=pd.to_datetime(FRAME.opened)).to_excel(writer, sheet_name="Loans", startrow=2)
    return content.getvalue()


def zipped():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("loans.csv", TEXT)
    return content.getvalue()


def saved_by(write, **options):
    """As a statistics program saves it: names with no spaces, real dates, and the groups as labelled codes."""
    frame = FRAME.rename(columns={"job title": "job_title"})
    with tempfile.TemporaryDirectory() as folder:
        write(frame.assign(opened=pd.to_datetime(frame.opened).dt.date), f"{folder}/saved", **options)
        return Path(folder, "saved").read_bytes()


def coded(write, **options):
    labels = {"variable_value_labels": {"sex": {1: "Male", 2: "Female"}}}
    return saved_by(lambda f, path: write(f.assign(sex=1 + (f.sex == "Female")), path, **labels | options))


def arff():
    kinds = {"opened": 'date "yyyy-MM-dd"', "job title": "string", "sex": "{Male,Female}", "branch": "string"}
    columns = "".join(f"@ATTRIBUTE '{name}' {kinds.get(name, 'numeric')}\n" for name in FRAME)
    rows = FRAME.to_csv(index=False, header=False, quotechar="'").replace("\n", "\n% It's a comment\n", 1)
    return f"% Loans\n\n@relation loans\n{columns}\n@data\n{rows}".encode()


FORMS = {
    "semicolons": lambda: written(sep=";"),
    "tabs": lambda: written(sep="\t"),
    "pipes": lambda: written(sep="|"),
    "spaces": lambda: written(sep=" "),
    "all quoted, with spaces": lambda: written(quoting=csv.QUOTE_ALL).replace(b'","', b'", "'),
    "decimal commas": lambda: written(sep=";", decimal=","),
    "decimal commas, quoted": lambda: written(decimal=","),
    "thousands commas": lambda: respelt("income", "{:,.2f}".format),
    "thousands points": lambda: respelt("income", lambda x: f"{x:,.2f}".translate(GERMAN), sep=";"),
    "thousands spaces": lambda: respelt("income", lambda x: f"{x:,.2f}".replace(",", "\u202f")),
    "thousands apostrophes": lambda: respelt("income", lambda x: f"CHF {x:,.2f}".replace(",", "'")),
    "dollars": lambda: respelt("income", "${:,.2f}".format),
    "euros": lambda: respelt("income", lambda x: f"{x:,.2f} €".translate(GERMAN)),
    "percent": lambda: respelt("rate", "{}%".format),
    "exponents": lambda: respelt("income", "{:.8E}".format),
    "whole numbers with a point": lambda: respelt("age", "{}.0".format),
    "line breaks in quotes": lambda: respelt("job title", lambda job: job.replace(" ", "\n")),
    "byte-order mark": lambda: TEXT.encode("utf-8-sig"),
    "UTF-16": lambda: TEXT.encode("utf-16"),
    "UTF-16 with no mark": lambda: TEXT.encode("utf-16-be"),
    "UTF-16 with no mark, little-endian": lambda: TEXT.encode("utf-16-le"),
    "UTF-32": lambda: TEXT.encode("utf-32"),
    "Windows-1252": lambda: TEXT.encode("cp1252"),
    "separate accents": lambda: TEXT.replace("é", "e\u0301").encode(),
    "CRLF": lambda: written(lineterminator="\r\n"),
    "CR": lambda: written(lineterminator="\r"),
    "gzip": lambda: gzip.compress(written()),
    "bzip2": lambda: bz2.compress(written()),
    "xz": lambda: lzma.compress(written()),
    "zip": zipped,
    "Stata": lambda: coded(pyreadstat.write_dta),
    "SPSS": lambda: coded(pyreadstat.write_sav),
    "SAS": lambda: saved_by(pyreadstat.write_sas7bdat),
    "ARFF": arff,
    "ARFF with CR": lambda: arff().replace(b"\n", b"\r"),
    "Parquet": lambda: FRAME.assign(opened=pd.to_datetime(FRAME.opened)).astype({"sex": "category"}).to_parquet(),
    "Parquet with an index": lambda: FRAME.set_axis(FRAME.index[::-1].to_list()).to_parquet(),
    "xlsx": workbook,
    "title lines": lambda: b"Loans, 2021\nMade by: accounts,,,,,,,\n\n" + written(),
    "Excel's separator line": lambda: b"sep=;\n" + written(sep=";"),
    "empty rows": lambda: written().replace(b"\n", b"\n\n,,,,,,,\n  \n", 3),
    "the header again": lambda: written(FRAME[:50]) + written(FRAME[50:]),
    "two files joined, each with its mark": lambda: b"".join(
        written(part).decode().encode("utf-8-sig") for part in (FRAME[:50], FRAME[50:])
    ),
    "an empty last column": lambda: written().replace(b"\n", b",\n"),
    "the group and the site again": lambda: written(pd.concat([FRAME, FRAME[["sex", "branch"]]], axis=1)),
    "an input again, in capitals": lambda: written(FRAME.assign(AGE=FRAME.age)),
    "a pandas index": lambda: written(index=True),
    "a pandas index, saved twice": lambda: written(pd.read_csv(io.BytesIO(written(index=True))), index=True),
    "respelt headers": lambda: written(FRAME.rename(columns=lambda name: f" {name.upper().replace(' ', '_')} ")),
    "another column order": lambda: written(FRAME.iloc[:, ::-1]),
    "respelt groups": lambda: in_turn("sex", {"Male": ["Male", "male", "MALE "], "Female": ["Female", " female"]}),
    "respelt sites": lambda: in_turn("branch", {name: [name, name.upper()] for name in set(FRAME.branch)}),
    "respelt labels": lambda: in_turn("approved", {1: ["1", "1.0", "TRUE", "yes"], 0: ["0", "0.0", "False"]}),
    "day first": lambda: dated("%d/%m/%Y"),
    "month first": lambda: dated("%m/%d/%y"),
    "dotted dates": lambda: dated("%d.%m.%Y"),
    "month names": lambda: dated("%B %d, %Y"),
    "short month names": lambda: dated("%d-%b-%y"),
    "times and zones": lambda: dated("%Y-%m-%dT05:30:00+05:30"),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "loans.csv"
    path.write_bytes(written())
    return load(path)


@pytest.mark.parametrize("form", FORMS)
def test_same_as_the_clean_file(form, clean, tmp_path):
    path = tmp_path / "loans"
    path.write_bytes(FORMS[form]())
    trained, applied = load(path), one_chunk(clean.schema, path, labelled=True)
    for other in (trained, applied):
        np.testing.assert_array_equal(dense(other), dense(clean))
        np.testing.assert_array_equal([other.label, other.group], [clean.label, clean.group])
    np.testing.assert_array_equal(trained.counts, clean.counts)
    assert not applied.notes
    # And the other way round: a model trained on this form reads the clean table.
    np.testing.assert_array_equal(dense(one_chunk(trained.schema, FRAME)), dense(clean))


def test_a_dataframe_is_the_same_as_its_file(clean):
    assert load(FRAME).digest == clean.digest


def test_a_line_of_totals_is_named_in_training_and_prediction(clean, tmp_path):
    (tmp_path / "loans").write_text(f"{TEXT}Total: 120 loans\n", "utf-8")
    trained, applied = load(tmp_path / "loans"), one_chunk(clean.schema, tmp_path / "loans")
    assert trained.digest == clean.digest
    assert said(trained, "'Total: 120 loans'")
    assert "'Total: 120 loans'" in applied.notes[0]


def test_births_with_two_digit_years_are_the_same_as_with_four():
    born = pd.Series(pd.date_range("1938-03-14", "2003-03-14", periods=120).normalize())
    full, short = (FRAME.assign(opened=born.dt.strftime(pattern)) for pattern in ("%Y-%m-%d", "%d/%m/%y"))
    expected = load(full)
    np.testing.assert_array_equal(dense(load(short)), dense(expected))
    np.testing.assert_array_equal(dense(one_chunk(expected.schema, short[:20])), dense(expected)[:20])


def test_two_different_inputs_of_one_name_are_refused_until_dropped(clean):
    frame = FRAME.assign(Rate=FRAME.rate + 1)
    for attempt in (lambda: load(frame), lambda: one_chunk(clean.schema, frame)):
        with pytest.raises(InputError, match="cannot be told apart by name: 'rate' and 'Rate'"):
            attempt()
    assert load(frame, drop=["rate"]).digest == load(FRAME, drop=["rate"]).digest


def test_dataframe_types(clean):
    typed = FRAME.astype({"age": "Int64", "rate": "float32", "sex": "category", "approved": bool})
    typed = typed.assign(opened=pd.to_datetime(FRAME.opened, utc=True)).set_index("branch")
    typed["income"] = [str(x) if row % 2 else x for row, x in enumerate(FRAME.income)]
    dataset = load(typed)
    np.testing.assert_array_equal(dense(dataset), dense(clean))
    assert dataset.schema.classes == [False, True]


@pytest.mark.parametrize("ending", [b"\n", b",\n"])
def test_a_file_with_no_header(ending, clean, tmp_path):
    (tmp_path / "all").write_bytes(written(header=False).replace(b"\n", ending))
    (tmp_path / "unlabelled").write_bytes(written(FRAME.drop(columns="approved"), header=False))
    dataset = load(tmp_path / "all", columns=list(FRAME))
    np.testing.assert_array_equal(dense(dataset), dense(clean))
    np.testing.assert_array_equal(dense(one_chunk(dataset.schema, tmp_path / "unlabelled")), dense(clean))


def test_each_site_may_have_its_own_dialect(tmp_path):
    for folder, dialects in (("same", [{}] * 3), ("mixed", [{}, {"sep": ";", "decimal": ","}, None])):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "README.txt").write_text("One file a branch.")
        for (name, rows), dialect in zip(FRAME.groupby("branch"), dialects, strict=True):
            rows = rows.drop(columns="branch")
            content = rows.to_parquet() if dialect is None else written(rows, **dialect)
            (tmp_path / folder / f"{name}.{'parquet' if dialect is None else 'csv'}").write_bytes(content)
    same, mixed = load(tmp_path / "same", site=None), load(tmp_path / "mixed", site=None)
    assert mixed.sites == ["East", "North", "South"]
    np.testing.assert_array_equal(dense(mixed), dense(same))
    np.testing.assert_array_equal(mixed.counts, load(FRAME).counts)
    chunk = one_chunk(same.schema, tmp_path / "mixed", labelled=True)
    np.testing.assert_array_equal(dense(chunk), dense(same))
    assert list(chunk.site) == sorted(FRAME.branch)


WORDS = st.text("abcéü€ ,;|\t\"'\n1", max_size=8).map(lambda text: f"x{text}x")


@given(
    rows=st.lists(st.tuples(WORDS, st.floats(-1e6, 1e6), st.integers(-999, 999), WORDS), min_size=1, max_size=30),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    marks=st.sampled_from([".", ",", ".,", ",.", ", "]),
    title=st.sampled_from(["", "A title, of sorts; with | marks\n", "\n\n"]),
    packed=st.booleans(),
)
def test_random_tables_in_random_dialects(
    tmp_path_factory, rows, separator, encoding, ending, quoting, marks, title, packed
):
    notation = str.maketrans({".": marks[0], ",": marks[1:]})
    text = io.StringIO(title, newline="")
    text.seek(len(title))
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerow(["name", "amount", "count", "remark"])
    writer.writerows([a, f"{b:,.2f}".translate(notation), c, d] for a, b, c, d in rows)
    content = text.getvalue().encode(encoding)
    path = tmp_path_factory.getbasetemp() / "random"
    path.write_bytes(gzip.compress(content) if packed else content)

    table = readers.read(path, Expected(["name", "count"]))
    names, amounts, counts, remarks = map(list, zip(*rows, strict=True))
    assert (table.text("name"), table.text("remark")) == (names, remarks)
    assert read_numbers(table["amount"]).values(None, "").tolist() == [float(f"{x:.2f}") for x in amounts]
    assert read_numbers(table["count"]).values(None, "").tolist() == counts
