"""Files and frames that were once misread, refused, or read at great cost."""

import csv
import io
import re
import subprocess
import sys
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from afed_lightning.data import readers
from afed_lightning.data.readers import delimited, header
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.readers.typed import read_frame
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(content, **expected):
        path = tmp_path / "table"
        if isinstance(content, openpyxl.Workbook):
            content.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return readers.read(path, Expected(["town"], **expected))

    return read


def columns(table):
    return {name: table.text(name) for name in table.names.values()}


def book(*rows, merged=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cells in merged:
        workbook.active.merge_cells(cells)
    return workbook


def ods(*rows):
    """Each row as its XML, with [text] for a filled cell."""
    xml = "".join(
        row if row.startswith("<table:table-row") else f"<table:table-row>{row}</table:table-row>" for row in rows
    )
    xml = re.sub(
        r"\[(\w+)(.*?)\]", r'<table:table-cell office:value-type="string"\2><text:p>\1</text:p></table:table-cell>', xml
    )
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            '<sheets xmlns:office="o" xmlns:table="t" xmlns:text="x">'
            f'<table:table table:name="Loans">{xml}</table:table></sheets>',
        )
    return content.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_first_column_named_like_a_file_format_keeps_its_accents(read, encoding):
    assert read("BMI,town\n22,Köln\n".encode(encoding)).text("town") == ["Köln"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_after_megabytes_of_ascii_decides_the_encoding(read, encoding):
    text = "remark,town\n" + f"{'x' * 1000},Bonn\n" * 2500 + "y,Köln\n"
    assert read(text.encode(encoding)).text("town")[-1] == "Köln"


@pytest.mark.parametrize("again", ["town", "TOWN", "town.1"])
def test_a_column_that_repeats_another_is_marked_as_its_copy(read, again):
    table = read(f"town,age,{again},age.1\nBonn,1,bonn,3\nUlm,2,ULM,4\n")
    assert table.copies == {"town.1": "town"}
    table.require("town", "the site")


def test_different_columns_of_one_name_are_refused_unless_a_model_took_both(read):
    table = read("town,Rate,rate\nBonn,1,2\n")
    table.require("town", "the site")
    with pytest.raises(InputError, match=r"cannot be told apart by name: 'Rate' and 'rate'\. Rename"):
        table.require("rate", "an input")
    table.require("rate", "an input", beside=["Rate", "rate.1"])


def test_a_column_that_one_site_repeats_is_compared_there_alone():
    twice, once = pd.DataFrame([["a", "a"]], columns=["town", "town"]), pd.DataFrame({"town": ["b"]})
    table = Table.join([read_frame(twice), read_frame(once)])
    table.require("town", "the site")
    assert table.copies == {"town.1": "town"}


@pytest.mark.parametrize(
    "footer",
    ["Total: 2 loans", "Total: 1,200 loans", "Grand Total,,30", "(2 rows)", "Total,30,\n\nMade by the accounts office"],
)
def test_lines_below_the_table_are_passed_over_and_named(read, footer):
    text = f"town,age,debt\nBonn,1,10\nUlm,2,20\n{footer}\n"
    for table in (read(text), read(book(*csv.reader(io.StringIO(text))))):
        assert table.text("town") == ["Bonn", "Ulm"]
        (note,) = table.notes
        assert "line 4: passed over" in note
        assert footer[:5] in note


def test_a_row_with_gaps_is_no_footer(read):
    table = read("town,age,debt\nTotal,1,\nUlm,2,20\nBad Ems,,\n")
    assert (table.text("town"), table.notes) == (["Total", "Ulm", "Bad Ems"], [])


@pytest.mark.parametrize("rest", ["Ul", "Total: 1 loan\nUlm,2,20", "not a row\n" * 11])
def test_a_short_line_that_is_no_footer_is_refused(read, rest):
    with pytest.raises(InputError, match="line 3: 1 cells where there are 3"):
        read(f"town,age,debt\nBonn,1,10\n{rest}")


def test_merged_cells_give_their_value_to_each_row(read):
    rows = [[None, "Loans"], [None, "town", "sex", "age"], [None, "Bonn", "f", 1], [None, None, None, 2]]
    rows += [[None, None, "m", 3], [None, None, None, 4]]
    table = read(book(*rows, merged=["B1:D1", "B3:B5", "C3:C4", "C5:C9"]))
    assert columns(table) == {"town": ["Bonn"] * 3 + [""], "sex": ["f", "f", "m", "m"], "age": ["1", "2", "3", "4"]}


def test_merged_cells_of_an_ods_file_give_their_value_to_each_row(read):
    content = ods("[age][town]", '[1][Ulm table:number-rows-spanned="2"]', "[2]<table:covered-table-cell/>", "[3]")
    assert read(content).text("town") == ["Ulm", "Ulm", ""]


@pytest.mark.parametrize("units", [",years,-", "name,(a),[kg/m2]", ",,mg/dl", ",-,-", "----,---,---"])
def test_a_row_of_units_is_passed_over_and_named(read, units):
    table = read(f"town,age,dose\n{units}\nUlm,30,1.5\n")
    assert table.text("age") == ["30"]
    assert table.notes[0].endswith("line 2: passed over as a row of units.")


@pytest.mark.parametrize("first", ["m,refused,n/a", "Ulm,(40),?", "Ulm,30,kg", "-,-,-"])
def test_a_first_row_with_odd_cells_is_no_row_of_units(read, first):
    assert len(read(f"town,age,dose\n{first}\nUlm,30,1.5\n")) == 2


@pytest.mark.parametrize("ages", [[20, 70], [20, np.nan, 70]])
def test_cut_and_period_columns_read_as_their_csv_does(read, ages):
    months = pd.period_range("2020-11", periods=len(ages), freq="M").astype("category")
    frame = pd.DataFrame({"town": "Ulm", "band": pd.cut(ages, [17, 30, 90]), "month": months})
    assert columns(read_frame(frame)) == columns(read(frame.to_csv(index=False)))


def test_parquet_keeps_long_ids_months_and_a_named_range_index(read):
    ids = pd.array([Decimal(2**60 + i) for i in range(2)], pd.ArrowDtype(pa.decimal128(20, 0)))
    frame = pd.DataFrame({"id": ids, "month": pd.period_range("2020-12", periods=2, freq="M")})
    content = frame.set_axis(pd.RangeIndex(10, 14, 2, name="case")).to_parquet()
    expected = {"id": [str(2**60), str(2**60 + 1)], "month": ["2020-12", "2021-01"], "case": ["10", "12"]}
    assert columns(read(content)) == expected


def test_a_format_1_model_gets_typed_columns_as_it_was_trained_on_them(read):
    content = pd.DataFrame({"month": pd.period_range("1970-03", periods=1, freq="M")}).to_parquet()
    assert read(content, format=1).text("month") == ["2"]
    cut = pd.DataFrame({"band": pd.cut([20], [17, 30])})
    assert read_frame(cut, format=1).text("band") == ["{'left': 17, 'right': 30}"]


def test_parquet_written_without_pandas_is_read(read):
    content = io.BytesIO()
    pq.write_table(pa.table({"town": ["Ulm"]}), content)
    assert columns(read(content.getvalue())) == {"town": ["Ulm"]}


ROW = {"town": "Ulm", "id": 2**60 + 1}


@pytest.mark.parametrize(
    "rows",
    [ROW, [ROW], {name: [cell] for name, cell in ROW.items()}, polars.DataFrame([ROW]), pa.Table.from_pylist([ROW])],
    ids=["one row", "list of rows", "dict of columns", "polars", "arrow"],
)
def test_rows_that_are_no_pandas_frame_are_read(rows):
    assert columns(read_frame(rows)) == {"town": ["Ulm"], "id": [str(2**60 + 1)]}


@pytest.mark.parametrize(("rows", "message"), [([1, 2], "not list"), ({"a": [1], "b": [1, 2]}, "same length")])
def test_an_object_that_is_no_table_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        read_frame(rows)


def test_a_sas_transport_file_keeps_its_zeros(read, tmp_path):
    frame = pd.DataFrame({"town": ["Ulm", "Bonn"] * 10, "debt": [0, 2.5] * 10})
    pyreadstat.write_xport(frame, tmp_path / "saved", file_format_version=5)
    assert columns(read((tmp_path / "saved").read_bytes())) == {"town": list(frame.town), "debt": ["0", "2.5"] * 10}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<stata_dta><header>", "as a Stata file"),
        (b"$FL2@(#) SPSS", "as a SPSS file"),
        (b"@relation x\n@attribute town string\n@attribute a real\n@data\n{0 Ulm, 1 2}", "sparse ARFF"),
        (b"@relation x\n@attribute town string\n@attribute a real\n@data\nUlm,1\nUlm,1,2", "line 6: 3 cells"),
    ],
)
def test_a_statistics_file_that_cannot_be_read_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_an_spss_file_names_the_extra_that_it_needs(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"afed-lightning\[spss\]"):
        read(b"$FL2@(#) SPSS")


def outcome(text):
    try:
        table = Table.join(list(delimited.read_delimited(io.BytesIO(text.encode()), "file", Expected(["town"]))))
    except InputError as error:
        return str(error)
    return columns(table), table.notes


REGULAR = ["Ulm,1,x", '"Ulm, ""old""",,é', '"two\nlines",2,""', ",3,"]
IRREGULAR = [
    "",
    " ,,",
    "town,age,note",
    ' Ulm, "1",x',
    '5" disk,1,x',
    "# a comment",
    "Total,3,",
    "Ulm,1,x,",
    "a,1",
    '"',
]


@settings(max_examples=60)
@given(
    runs=st.lists(st.tuples(st.sampled_from(REGULAR), st.sampled_from(REGULAR + IRREGULAR)), max_size=5),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_arrow_reads_a_long_file_as_the_csv_module_does(runs, ending):
    lines = ["town,age,note", *["Bonn,0,y"] * 110, *(line for usual, odd in runs for line in [*[usual] * 9, odd])]
    text = ending.join(lines)
    expected = outcome(text)
    with pytest.MonkeyPatch.context() as patch:
        shrink_blocks(patch)
        assert outcome(text) == expected


def shrink_blocks(patch):
    for module, name, value in ((header, "_PIECE_CELLS", 6), (delimited, "_BLOCK", 60), (delimited, "_TAIL", 12)):
        patch.setattr(module, name, value)
    patch.setattr("afed_lightning.data.readers.text._START", 30)


def test_regular_rows_of_a_long_file_go_through_arrow(monkeypatch):
    shrink_blocks(monkeypatch)
    by_row, piece = [], header._piece
    monkeypatch.setattr(header, "_piece", lambda *given: by_row.extend(given[-1]) or piece(*given))
    cells, _ = outcome("town,age,note\n" + '"Ulm, old",1,x\n' * 500)
    assert cells["town"] == ["Ulm, old"] * 500
    assert len(by_row) < 110


CAPPED = """
import resource, sys
from pathlib import Path
from afed_lightning.data import readers
from afed_lightning.errors import InputError

taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (taken + 2**30, resource.RLIM_INFINITY))
for path in sys.argv[1:]:
    try:
        print(list(readers.read(Path(path), readers.Expected(["town"])).names))
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The memory cap is set through /proc.")
def test_small_files_that_span_gigabytes_are_read_or_refused_under_a_memory_cap(tmp_path):
    stray, formatted = book(["town", "age"], ["Ulm", 1]), book(["town", "age"], ["Ulm", 1])
    stray.active["ZZ1048576"] = "x"
    formatted.active["ZZ1048576"].number_format = "0.00"
    stray.save(tmp_path / "stray")
    formatted.save(tmp_path / "formatted")
    (tmp_path / "padded").write_text("".join(f"{row}{',' * 16_000}\n" for row in ["town,age", *["Ulm,1"] * 120]))
    (tmp_path / "endless").write_text(f"town,age{',' * 1_000_000}\n" * 3)
    gap = '<table:table-row table:number-rows-repeated="1000000"><table:table-cell/></table:table-row>'
    (tmp_path / "ods").write_bytes(ods("[town][age]", gap, '<table:table-cell table:number-columns-repeated="89"/>[x]'))
    filled_down = gap.replace("<table:table-cell/>", '[x table:number-columns-repeated="90"]')
    (tmp_path / "filled").write_bytes(ods("[town][age]", filled_down))
    paths = [tmp_path / name for name in ("stray", "ods", "filled", "formatted", "padded", "endless")]
    said = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True, check=True).stdout
    xlsx_refusal, ods_refusal, filled_refusal, *headers, csv_refusal = said.splitlines()
    assert "row 1,048,576 and column 702. Delete the stray cells" in xlsx_refusal
    assert "row 1,000,002 and column 90" in ods_refusal
    assert "row 1,000,001 and column 90" in filled_refusal
    assert headers == ["['town', 'age']"] * 2
    assert "more than 2,000 columns" in csv_refusal


@pytest.mark.parametrize("names", [[3, 4, 9, 17], [12, 2, 7, 1], ["Ann", "Bo", "Cy", "Di"]])
def test_the_row_names_of_r_are_passed_over_whatever_they_are(names, tmp_path):
    rows = "".join(f'"{name}",{age},"F"\n' for name, age in zip(names, (30, 41, 52, 63), strict=True))
    (tmp_path / "rows.csv").write_text(f'"age","sex"\n{rows}')
    table = readers.read(tmp_path / "rows.csv", Expected(["sex"]))
    assert (list(table.names.values()), table.text("age")) == (["age", "sex"], ["30", "41", "52", "63"])
    assert "row name" in table.notes[0]
