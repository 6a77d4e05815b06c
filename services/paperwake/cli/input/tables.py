"""Read CSV files with any common delimiter, header letter case or title lines."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from paperwake.cli.input.files import read_text
from paperwake.shared.errors import UserError
from paperwake.shared.records.file_input import TOO_MANY_CELLS_MESSAGE, find_header

# Maps line number, then column name (normalized to lower-case letters and digits), to cell text.
RowsByLineNumber = dict[int, dict[str, str]]


@dataclass(frozen=True)
class CsvTable:
    file_name: str
    header: list[str]
    required_columns: Sequence[str]
    rows: RowsByLineNumber
    overlong_line_numbers: list[int]  # rows with more cells than the header

    def get_validated_rows(self) -> RowsByLineNumber:
        """Return `rows`, or raise `UserError` for an overlong row or an empty required cell."""
        if self.overlong_line_numbers:
            line_number = self.overlong_line_numbers[0]
            raise UserError(f"{self.file_name}:{line_number}: {TOO_MANY_CELLS_MESSAGE}.")
        for line_number, row in self.rows.items():
            for column in self.required_columns:
                if not row[column]:
                    raise UserError(f"{self.file_name}:{line_number}: {column}: is empty.")
        return self.rows


def read_csv_table(path: Path, required_columns: Sequence[str]) -> CsvTable:
    table = parse_csv_table(
        read_text(path),
        str(path),
        lambda header: set(required_columns) <= set(header),
        required_columns,
    )
    if not table:
        raise UserError(f"{path}: no header row names the columns {', '.join(required_columns)}.")
    return table


def parse_csv_table(
    text: str,
    file_name: str,
    is_header: Callable[[list[str]], bool],
    required_columns: Sequence[str] = (),
) -> CsvTable | None:
    """Parse `text`, or return None if no row satisfies `is_header`."""
    if not (header := find_header(text, is_header)):
        return None
    body = islice(io.StringIO(text, newline=""), header.line_number, None)
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True)
    numbered_rows = ((header.line_number + reader.line_num, row) for row in reader)
    try:
        return CsvTable(
            file_name,
            header.columns,
            required_columns,
            *_collect_rows(header.columns, numbered_rows),
        )
    except csv.Error as error:
        raise UserError(f"{file_name}:{header.line_number + reader.line_num}: {error}.") from None


def _collect_rows(
    header: list[str], numbered_rows: Iterable[tuple[int, list[str]]]
) -> tuple[RowsByLineNumber, list[int]]:
    rows = {}
    overlong_line_numbers = []
    for line_number, cells in numbered_rows:
        cells = [cell.strip() for cell in cells]
        if any(cells[len(header) :]):
            overlong_line_numbers.append(line_number)
        elif any(cells):
            rows[line_number] = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
    return rows, overlong_line_numbers
