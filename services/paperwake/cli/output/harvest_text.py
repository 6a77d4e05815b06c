"""Format harvester status as text."""

from typing import Any

NCBI_NOTICE = (
    "PubMed's records come from NCBI, and abstracts may be under copyright. Read NCBI's Disclaimer "
    "and Copyright notice: https://www.ncbi.nlm.nih.gov/About/disclaimer.html\n"
    "NCBI asks that large jobs run at weekends, or from 21:00 to 05:00 US Eastern time."
)


def format_harvester_summary(harvester: Any) -> str:
    """Return one line with the last success or error, and the rejected record count."""
    state = harvester["state"]
    last_success = harvester["last_success"]
    parts = [
        f"last success {_format_timestamp(last_success)}"
        if last_success
        else "no pass finished yet"
    ]
    if harvester["silent"]:
        parts.append("SILENT")
    if state == "idle":
        parts.append(f"{harvester['records']:,} records")
    elif state == "harvesting":
        parts.append(f"harvesting, {harvester['records']:,} records so far")
    if harvester["refused"]:
        parts.append(f"{harvester['refused']:,} REFUSED in all (last: {harvester['last_refusal']})")
    if harvester["error"]:
        parts.append(f"ERROR at {_format_timestamp(harvester['failed_at'])}: {harvester['error']}")
    if state != "harvesting":
        parts.append(
            f"next {'poll' if state == 'idle' else 'try'} {_format_timestamp(harvester['due'])}"
        )
    return f"{harvester['name']}: {'; '.join(parts)}"


def format_harvester_details(harvester: Any) -> str:
    description = " ".join(filter(None, [harvester["kind"], harvester["selection"]]))
    lines = [
        f"{description} from {harvester['url']}, into source {harvester['source']}",
        harvester["note"],
    ]
    return "\n  ".join([format_harvester_summary(harvester), *filter(None, lines)])


def _format_timestamp(iso_timestamp: str) -> str:
    return f"{iso_timestamp[:16].replace('T', ' ')} UTC"
