"""Upload record files and CSV rows to the gateway, and print the per-item diagnostics."""

import json
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue

from paperwake.cli.api_client.client import ApiClient
from paperwake.cli.input.files import check_files_exist, open_input_file
from paperwake.cli.input.tables import CsvTable
from paperwake.cli.output.progress import create_progress_bars, print_diagnostic
from paperwake.shared.errors import UserError
from paperwake.shared.records.file_input import TOO_MANY_CELLS_MESSAGE
from paperwake.shared.records.formats.format_detection import read_records
from paperwake.shared.records.formats.parse_results import RecordError

UPLOAD_BATCH_LINES = 1000
UPLOAD_BATCH_BYTES = 4 * 2**20


@dataclass
class UploadSummary:
    record_counts: Counter[str] = field(default_factory=Counter)
    failed_file_count: int = 0

    @property
    def has_errors(self) -> bool:
        return bool(self.record_counts["refused"] or self.failed_file_count)

    def __str__(self) -> str:
        counts = ", ".join(
            f"{count:,} {status}" for status, count in sorted(self.record_counts.items())
        )
        return f"Records: {counts or 'none'}."


@dataclass
class _Batch:
    lines: list[bytes] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)  # of the lines, in the original file
    record_errors: list[tuple[int, RecordError]] = field(default_factory=list)
    size_bytes: int = 0
    file_offset: int = 0  # bytes read so far
    read_error: str = ""  # the error that stopped reading, if any


def upload_files(
    client: ApiClient, paths: Sequence[Path], params: dict[str, object]
) -> UploadSummary:
    check_files_exist(paths)
    summary = UploadSummary()
    with create_progress_bars() as progress:
        for path in paths:
            task_id = progress.add_task(f"Sending {path.name}", total=path.stat().st_size or None)
            for batch in _prefetch_batches(_read_batches(path)):
                response = client.post(
                    "papers",
                    content=b"\n".join(batch.lines),
                    params=params,
                    headers={"Content-Type": "application/x-ndjson"},
                )
                summary.record_counts.update("refused" for _ in batch.record_errors)
                for line_number, result in zip(
                    batch.line_numbers, response["results"], strict=True
                ):
                    summary.record_counts[result["status"]] += 1
                    if "message" in result:
                        batch.record_errors.append(
                            (line_number, RecordError(result["field"], result["message"]))
                        )
                for line_number, record_error in sorted(
                    batch.record_errors, key=lambda numbered_error: numbered_error[0]
                ):
                    print_diagnostic(
                        f"{path}:{line_number}", record_error.field, record_error.message
                    )
                if batch.read_error:
                    print_diagnostic("", "", batch.read_error)
                    summary.failed_file_count += 1
                progress.update(task_id, completed=batch.file_offset)
    return summary


def _prefetch_batches(batches: Iterator[_Batch]) -> Iterator[_Batch]:
    """Read the next batch while the caller uploads the current one.

    Requests stay sequential, because their order matters.
    """
    result_queue: SimpleQueue[_Batch | Exception | None] = SimpleQueue()

    def read_next_batch() -> None:
        try:
            result_queue.put(next(batches, None))
        except Exception as error:
            result_queue.put(error)

    read_next_batch()
    while batch := result_queue.get():
        if isinstance(batch, Exception):
            raise batch
        # A daemon thread, so that a read blocked on a pipe does not delay exit on Ctrl-C.
        threading.Thread(target=read_next_batch, daemon=True).start()
        yield batch


def _read_batches(path: Path) -> Iterator[_Batch]:
    """Yield batches, including the records before a read error. The gateway validates them."""
    batch = _Batch()
    try:
        with open_input_file(path) as file:
            for line_number, entry in read_records(file):
                if isinstance(entry, RecordError):
                    batch.record_errors.append((line_number, entry))
                else:
                    line = entry if isinstance(entry, bytes) else _encode_json_line(entry)
                    batch.lines.append(line)
                    batch.line_numbers.append(line_number)
                    batch.size_bytes += len(line)
                entry_count = len(batch.lines) + len(batch.record_errors)
                if entry_count == UPLOAD_BATCH_LINES or batch.size_bytes >= UPLOAD_BATCH_BYTES:
                    batch.file_offset = file.tell() if file.seekable() else 0
                    yield batch
                    batch = _Batch()
    except UserError as error:
        batch.read_error = str(error)
    yield batch


def _encode_json_line(fields: object) -> bytes:
    return json.dumps(fields, default=float).encode()  # the streaming parser gives Decimals


def upload_rows(
    client: ApiClient, resource: str, table: CsvTable, batch_size: int, query: dict[str, str]
) -> Counter[str]:
    """Post the rows of `table` to `resource`, and return the row count for each status."""
    for line_number in table.overlong_line_numbers:
        print_diagnostic(f"{table.file_name}:{line_number}", "", TOO_MANY_CELLS_MESSAGE)
    status_counts = Counter(refused=len(table.overlong_line_numbers))
    line_numbers = list(table.rows)
    with create_progress_bars() as progress:
        for start in progress.track(range(0, len(line_numbers), batch_size), description="Sending"):
            batch_line_numbers = line_numbers[start : start + batch_size]
            rows = [table.rows[line_number] for line_number in batch_line_numbers]
            results = client.post(resource, json=rows, params=query)["results"]
            for line_number, result in zip(batch_line_numbers, results, strict=True):
                status_counts[result["status"]] += 1
                if result["match"] and "dry_run" in query:
                    print(f"{table.rows[line_number]['author']} is {result['match']}")
                if result["message"]:
                    print_diagnostic(
                        f"{table.file_name}:{line_number}", result["field"], result["message"]
                    )
    return status_counts
