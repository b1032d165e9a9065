"""The file formats of tables, each decoded by its library: Parquet, workbooks and text."""

import csv
import io
import logging
import math
from typing import Any

from embeddings.runtime.errors import UserError
from vasr.data.photos.cells import format_cell

log = logging.getLogger("vasr")

PARQUET_SIGNATURE = b"PAR1"
SPREADSHEET_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and ods; xls
# In order of preference among equally plausible ones. Each further encoding makes short tables more ambiguous.
ENCODINGS = ("utf_8", "utf_16", "utf_32", "cp1252", "mac_roman", "gb18030", "cp1251", "cp932", "cp949", "cp950")


class TableFormatError(UserError):
    """The file is not a table, or lacks the expected header."""


def read_parquet(file: Any, name: str, max_row_count: int | None = None) -> Any:
    """Return a Parquet file, or its first `max_row_count` rows, as a DataFrame."""
    import pyarrow.parquet as pq
    from pyarrow import ArrowException

    try:
        with pq.ParquetFile(file) as parquet:
            batch = next(parquet.iter_batches(max_row_count), None) if max_row_count else None
            return (parquet.read() if batch is None else batch).to_pandas()
    except (ArrowException, OSError) as error:
        raise TableFormatError(f"{name} is not a valid Parquet file ({error}). Write it again.") from error


def decode_text(data: bytes, name: str) -> str:
    """Return `data` in the one of `ENCODINGS` that charset-normalizer finds most plausible."""
    from charset_normalizer import from_bytes

    # No threshold: valid UTF-8 is UTF-8, however odd its symbols. No language model: paths would dominate it.
    matches = from_bytes(
        data, cp_isolation=list(ENCODINGS), threshold=math.inf, language_threshold=math.inf, preemptive_behaviour=False
    )
    ranks = [min(map(ENCODINGS.index, match.could_be_from_charset)) for match in matches]
    if not ranks:
        raise TableFormatError(f"{name} is not text in a supported encoding. Save it as CSV in UTF-8.")
    rank, match = min(zip(ranks, matches, strict=True), key=lambda pair: (pair[0] > 0, pair[1].chaos, pair[0]))
    if not ENCODINGS[rank].startswith("utf"):
        log.info("Reading %s as %s. If its text looks wrong, save it as UTF-8.", name, ENCODINGS[rank])
    return str(match)


def convert_sheets_to_csv(data: bytes, name: str) -> list[str]:
    """Return each sheet of a workbook as CSV, with its rows on their own lines."""
    from python_calamine import CalamineError, load_workbook

    is_ods = b"opendocument" in data[:128]  # calamine cannot read its merged ranges
    try:
        workbook = load_workbook(io.BytesIO(data))
        sheets = [workbook.get_sheet_by_name(sheet, load_merged_cells=not is_ods) for sheet in workbook.sheet_names]
    except CalamineError as error:
        raise TableFormatError(f"{name} is not a spreadsheet that can be read ({error}). Save it as CSV.") from error
    texts = []
    for sheet in sheets:
        rows = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, _) in () if is_ods else sheet.merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1]:  # a label that is merged over rows applies to each of them
                row[left : left + 1] = rows[top][left : left + 1]
        writer = csv.writer(text := io.StringIO())
        for row in rows:
            writer.writerow(format_cell(int(v) if isinstance(v, float) and v.is_integer() else v) for v in row)
        texts.append(text.getvalue())
    return texts
