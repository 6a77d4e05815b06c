"""The files in names/, each of which pins one kind of external name, one name a line."""

from pathlib import Path

SNAPSHOT_DIRECTORY = Path(__file__).with_name("names")


def read_snapshot(path):
    return set(path.read_text(encoding="utf-8").splitlines()) if path.exists() else set()


def extend_snapshot(path, names):
    """Add `names` to the file and keep every existing line. Return the number added."""
    pinned_names = read_snapshot(path)
    lines = [f"{name}\n" for name in sorted(pinned_names | names)]
    path.write_text("".join(lines), encoding="utf-8")
    return len(names - pinned_names)


def describe_differences(path, names):
    """Return a failure message, or an empty string if the file holds exactly `names`."""
    pinned_names = read_snapshot(path)
    lines = []
    if removed_names := pinned_names - names:
        lines.append(f"Users depend on these names in {path.name}, which are gone. Restore them:")
        lines += [f"  - {name}" for name in sorted(removed_names)]
    if added_names := names - pinned_names:
        lines.append(f"These names are not in {path.name}. If they are meant, run `make pin`:")
        lines += [f"  + {name}" for name in sorted(added_names)]
    return "\n".join(lines)
