"""`make pin`: add the current external names to the snapshots. No line is ever removed."""

import tempfile
from pathlib import Path

from tests.contract.extraction import KINDS, extract_names
from tests.contract.snapshots import SNAPSHOT_DIRECTORY, extend_snapshot


def main():
    with tempfile.TemporaryDirectory() as directory:
        names_by_kind = extract_names(Path(directory))
    for kind in KINDS:
        added_count = extend_snapshot(SNAPSHOT_DIRECTORY / f"{kind}.txt", names_by_kind[kind])
        print(f"{kind}: {added_count} added")


if __name__ == "__main__":
    main()
