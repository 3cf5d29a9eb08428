"""How much the data layer takes on. Past a limit it refuses at once, rather than run out of memory later."""

from afed_lightning.errors import InputError

ROWS = 20_000_000
COLUMNS = 2_000
#: Of one file, once unpacked.
FILE_BYTES = 8 * 2**30
#: Of one column.
CATEGORIES = 10_000
#: More distinct numbers than this in a column are a measurement, not codes.
CODES = 20
#: Of an encoded row.
WIDTH = 50_000
GROUPS = 64
STRATA = 100
SITES = 10_000
#: Of one image.
PIXELS = 100_000_000
IMAGE_BYTES = 256 * 2**20


def check(count: int, limit: int, things: str, where: str, fix: str) -> None:
    if count > limit:
        raise InputError(f"{where} has more than {limit:,} {things}, which is the limit. {fix}")


def check_columns(count: int, where: str) -> None:
    check(count, COLUMNS, "columns", where, "Keep the ones that matter.")


def check_bytes(count: int, where: str) -> None:
    check(count, FILE_BYTES, "bytes", where, "Split it, or save it as Parquet.")
