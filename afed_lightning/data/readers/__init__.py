"""From files, in the forms that people save them in, to tables of cells."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from pandas.util import hash_array

from afed_lightning.data import limits
from afed_lightning.data.readers.delimited import read_delimited
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.readers.text import unpacked
from afed_lightning.data.readers.typed import read_parquet, read_statistical
from afed_lightning.data.readers.workbook import is_workbook, read_workbook
from afed_lightning.data.spelling import listing, natural
from afed_lightning.data.table import File, Table
from afed_lightning.errors import InputError, nearest

_PACKED = (".gz", ".bz2", ".xz", ".zip")
_TEXT = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data", ".arff")
_STATISTICAL = (".dta", ".sas7bdat", ".xpt", ".sav", ".zsav")
_TABLES = (*_TEXT, ".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".ods", *_STATISTICAL)


def existing(path: str | Path, key: str) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(f"{key}: there is no file or folder {path}.{nearest(path.name, beside)}")
    return path


def site_files(folder: Path) -> dict[str, Path]:
    """A folder's tables by site, in natural order. Hidden files, lock files and notes are passed over."""
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir(), key=lambda path: natural(path.name)):
        packed = path.suffix.lower() in _PACKED
        inner = Path(path.stem if packed else path.name)
        aside = path.name.startswith((".", "~$", "_")) or inner.stem.lower() in ("readme", "license", "notes")
        table = inner.suffix.lower() in _TABLES or (packed and not inner.suffix)
        if table and not aside and path.is_file() and files.setdefault(inner.stem, path) != path:
            raise InputError(f"{files[inner.stem]} and {path} are both the site {inner.stem!r}. Keep one.")
    if not files:
        raise InputError(f"{folder} holds no tables. They end in {listing(_TABLES, len(_TABLES))}.")
    limits.check(len(files), limits.SITES, "files", str(folder), "Merge the smallest sites.")
    return files


def stream(path: Path, expected: Expected) -> Iterator[Table]:
    """A file, or each file of a folder, in pieces of bounded size. Content decides the format."""
    for site, file in site_files(path).items() if path.is_dir() else [(None, path)]:
        for piece in _pieces(file, expected):
            yield piece.at_site(site)


def read(path: Path, expected: Expected) -> Table:
    """A whole file, or all the files of a folder."""
    pieces: dict[str, list[Table]] = {}
    rows = 0
    for piece in stream(path, expected):
        pieces.setdefault(piece.files[0].name, []).append(piece)
        rows += len(piece)
        limits.check(rows, limits.ROWS, "rows", str(path), "Train on a sample.")
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    return Table.join([Table.join(parts).as_one() for parts in pieces.values()])


def digest(file: File, table: Table) -> str:
    """By which processes tell whether they were given the same file, or the same DataFrame."""
    if Path(file.name).is_file():
        with Path(file.name).open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    return hashlib.sha256(b"".join(hash_array(cells.to_numpy()) for cells in table.cells.values())).hexdigest()


def _pieces(path: Path, expected: Expected) -> Iterator[Table]:
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Save its content to one first.")
    try:
        with path.open("rb") as content:
            start = content.read(32)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if start.startswith(b"PAR1"):
        yield from read_parquet(path, expected.format)
    elif is_workbook(path, start):
        yield from read_workbook(path, expected)
    elif (table := read_statistical(path, start)) is not None:
        yield table
    else:
        with unpacked(path, start) as content:
            yield from read_delimited(content, str(path), expected)
