"""Commands that manage harvesters, which poll external sources."""

import json
import sys
from typing import Annotated, Literal

import typer

from paperwake.shared.errors import UserError

# bioRxiv and medRxiv share these: the older prefix is Cold Spring Harbor's, the newer openRxiv's.
BIORXIV_CROSSREF_FILTER = "prefix:10.1101,prefix:10.64898,type:posted-content"

HarvesterUrlOption = Annotated[
    str | None, typer.Option(help="Another address for the service, such as a mirror.")
]
HarvesterNameOption = Annotated[
    str | None, typer.Option(help="An existing name changes that harvester.")
]
HarvesterSourceOption = Annotated[
    str | None, typer.Option(help="The source to load into.  [default: default]")
]
HarvesterApiKeyOption = Annotated[
    str | None,
    typer.Option("--key", help="The service's own API key; - reads it from standard input."),
]
HarvestWaitOption = Annotated[
    bool, typer.Option("--wait", help="Return when the pass is in the feeds.")
]

harvest_app = typer.Typer(help="Poll outside sources for papers.", no_args_is_help=True)


@harvest_app.command("add")
def add_harvester(
    kind: Literal["oai", "openalex", "crossref", "biorxiv", "pubmed", "arxiv"],
    query: Annotated[
        str | None,
        typer.Argument(
            metavar="what", help="For oai, the repository's address; otherwise a search."
        ),
    ] = None,
    source_filter: Annotated[
        str | None, typer.Option("--filter", help="An OpenAlex or Crossref filter.")
    ] = None,
    oai_set: Annotated[str | None, typer.Option("--set", help="An OAI-PMH set.")] = None,
    metadata_prefix: Annotated[
        str | None, typer.Option("--format", help="An OAI-PMH metadata prefix.  [default: oai_dc]")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="[default: 30 days ago; for oai, the beginning]"),
    ] = None,
    interval_hours: Annotated[
        float, typer.Option("--every", metavar="HOURS", help="Between passes.")
    ] = 24,
    overlap_days: Annotated[
        int | None,
        typer.Option("--overlap", metavar="DAYS", help="How much each pass reads again."),
    ] = None,
    pause_seconds: Annotated[
        float | None, typer.Option("--pause", metavar="SECONDS", help="Between requests.")
    ] = None,
    email: Annotated[str | None, typer.Option(help="Your address, for Crossref or NCBI.")] = None,
    api_key: HarvesterApiKeyOption = None,
    name: HarvesterNameOption = None,
    source: HarvesterSourceOption = None,
    url: HarvesterUrlOption = None,
    wait: HarvestWaitOption = False,
) -> None:
    """Add a harvester. Its first pass alerts nobody. biorxiv includes medRxiv."""
    from paperwake.cli.api_client import harvesters
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.output.harvest_text import NCBI_NOTICE

    if kind == "oai":
        if url and query:
            raise UserError("Give the repository's address once; choose a set with --set.")
        url = url or query
        query = None
    if kind == "biorxiv":
        name = name or (None if query or source_filter or source else kind)
        kind = "crossref"
        source_filter = ",".join(filter(None, [BIORXIV_CROSSREF_FILTER, source_filter]))
    client = create_api_client()
    fields = {"kind": kind, "name": name, "source": source, "url": url, "since": since}
    selection = {"query": query, "filter": source_filter, "set": oai_set, "format": metadata_prefix}
    timing = {
        "every_hours": interval_hours,
        "overlap_days": overlap_days,
        "pause_seconds": pause_seconds,
    }
    harvester = harvesters.post_harvester(
        client,
        {**fields, **selection, **timing, "api_key": _resolve_api_key(api_key), "email": email},
    )
    print(f"{harvester['name']} is polled now, and then every {interval_hours:g} h.", flush=True)
    if kind == "pubmed":
        print(NCBI_NOTICE, file=sys.stderr)
    if wait:
        harvesters.wait_for_harvest_cycles(client, [harvester])


@harvest_app.command("list")
def show_harvesters(as_json: Annotated[bool, typer.Option("--json")] = False) -> None:
    """Show each harvester, with its last success or error."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.output.harvest_text import format_harvester_details

    harvesters = create_api_client().get("harvesters")
    if as_json:
        print(json.dumps(harvesters, indent=2))
    else:
        print("\n".join(map(format_harvester_details, harvesters)) or "There are no harvesters.")


@harvest_app.command("run")
def run_harvesters(
    name: Annotated[str | None, typer.Argument()] = None, wait: HarvestWaitOption = False
) -> None:
    """Poll one harvester now, or all of them."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.api_client.harvesters import build_harvester_path, wait_for_harvest_cycles

    client = create_api_client()
    names = (
        [harvester["name"] for harvester in client.get("harvesters")] if name is None else [name]
    )
    if not names:
        raise UserError("There are no harvesters; add one with `paperwake harvest add`.")
    requested_harvesters = [
        client.post(f"{build_harvester_path(harvester_name)}/run") for harvester_name in names
    ]
    if wait:
        wait_for_harvest_cycles(client, requested_harvesters)
    else:
        print(f"Asked for a pass of {', '.join(names)}.")


@harvest_app.command("remove")
def remove_harvester(name: str) -> None:
    """Stop polling. The papers that it brought stay."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.api_client.harvesters import build_harvester_path

    print(f"Removed {create_api_client().delete(build_harvester_path(name))['removed']}.")


def bootstrap_catalogue(
    identifier: Annotated[
        str, typer.Argument(metavar="who", help="An ORCID, a ROR id or an OpenAlex institution id.")
    ],
    work_count: Annotated[
        int, typer.Option("--works", help="How many of their latest works to read.")
    ] = 2000,
    topic_count: Annotated[
        int, typer.Option("--topics", help="How many of their topics to follow.")
    ] = 10,
    since: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="For papers in their topics.  [default: 30 days ago]"),
    ] = None,
    api_key: HarvesterApiKeyOption = None,
    name: HarvesterNameOption = None,
    source: HarvesterSourceOption = None,
    url: HarvesterUrlOption = None,
) -> None:
    """Start from OpenAlex: their works, what those cite, and recent papers in their topics."""
    from paperwake.cli.api_client import harvesters
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.shared.records.identifiers import parse_orcid

    client = create_api_client()
    fields = {"kind": "bootstrap", "name": name, "source": source, "url": url, "since": since}
    harvester = harvesters.post_harvester(
        client,
        {
            **fields,
            "query": identifier,
            "works": work_count,
            "topics": topic_count,
            "api_key": _resolve_api_key(api_key),
        },
    )
    print(f"Harvesting as {harvester['name']}. It goes on if you press Ctrl-C.", file=sys.stderr)
    harvesters.wait_for_harvest_cycles(client, [harvester])
    author = parse_orcid(harvester["selection"]) or "AUTHOR"
    print(
        "Nobody was alerted. New papers are now fetched daily. Next:\n"
        f"  printf 'author,email\\n{author},you@example.org\\n' > readers.csv\n"
        "  paperwake subscribe readers.csv\n"
        f"  paperwake feed {author}"
    )


def _resolve_api_key(option_value: str | None) -> str | None:
    """Return the value of `--key`, or one line of standard input if it is "-"."""
    return sys.stdin.readline().strip() if option_value == "-" else option_value
