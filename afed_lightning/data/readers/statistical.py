"""The files of Stata, SAS and SPSS. A coded value is read as its label, where the file has one."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from afed_lightning.data import limits
from afed_lightning.data.readers.typed import read_frame
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError


def _read_sas_transport(path: Path) -> pd.DataFrame:
    # pandas reads the format's zero as 16⁻⁶⁵.
    return pd.read_sas(path, format="xport", encoding="cp1252").replace(16.0**-65, 0.0)


#: By first bytes: the program, and what reads its files.
_PROGRAMS: dict[bytes, tuple[str, Callable[[Path], pd.DataFrame]]] = {
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01": ("Stata", pd.read_stata),
    rb"\x00{12}\xc2\xea\x81\x60": ("SAS", lambda path: pd.read_sas(path, format="sas7bdat", encoding="infer")),
    rb"HEADER RECORD\*{7}LIB": ("SAS", _read_sas_transport),
    rb"\$FL[23]@": ("SPSS", pd.read_spss),
}


def read_statistical(path: Path, start: bytes) -> Table | None:
    """None if these first bytes are of none of the programs."""
    for magic, (program, read) in _PROGRAMS.items():
        if re.match(magic, start):
            limits.check_bytes(path.stat().st_size, str(path))
            try:
                frame = read(path)
            except ImportError:
                raise InputError(f"{path} is from SPSS, which needs: pip install 'afed-lightning[spss]'") from None
            # Their readers raise all kinds of errors on damaged files.
            except Exception as error:
                reason = " ".join(str(error).split())[:200]
                raise InputError(f"{path} cannot be read as a {program} file ({reason}). Save it as CSV.") from None
            return read_frame(frame, str(path))
    return None
