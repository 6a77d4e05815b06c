"""Commands that run and inspect the system."""

import json
from pathlib import Path
from typing import Annotated

import typer


def start_demo(
    exit_when_done: Annotated[
        bool, typer.Option("--once", help="Exit at the end, and do not leave the portal open.")
    ] = False,
) -> None:
    """Run the whole system on a synthetic sample, and show the alerts."""
    from paperwake.cli.demo.scenario import run_demo

    run_demo(exit_when_done)


def start_local_system(
    data_path: Annotated[
        Path | None,
        typer.Option(
            "--data", metavar="DIR", help="The directory for all data.  [default: $PAPERWAKE_DATA]"
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="For the portal and /health.")] = 7700,
    api_port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="For the API.  [default: a free one, remembered]"),
    ] = None,
    scale_options: Annotated[
        list[str] | None,
        typer.Option("--scale", metavar="SERVICE=N", help="Run several of a service."),
    ] = None,
    shard_count: Annotated[
        int | None,
        typer.Option(
            "--shards", min=1, max=64, help="Of subscribers.  [default: as last time, or 1]"
        ),
    ] = None,
    rotate_secrets: Annotated[
        bool, typer.Option("--rotate-secrets", help="Replace the operator's key and the secret.")
    ] = False,
) -> None:
    """Run Redis and every service, and restart any that dies."""
    from paperwake.cli.local.data_directory import DataDirectory
    from paperwake.cli.local.launch_config import LaunchOptions
    from paperwake.cli.local.system import run_local_system
    from paperwake.cli.serve import parse_replica_counts

    launch_options = LaunchOptions(
        port, api_port, parse_replica_counts(scale_options or []), rotate_secrets, shard_count
    )
    with run_local_system(DataDirectory.from_environment(data_path), launch_options) as system:
        print(system.format_startup_message(), flush=True)
        system.supervisor.wait_until_stopped()


def serve_service(
    service: Annotated[
        str,
        typer.Argument(
            help="gateway, harvester, classifier, graph-walk, profiler, ranker, notifier, portal "
            "or trainer."
        ),
    ],
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Each service has its own default; 0 is any free one."),
    ] = None,
    shard: Annotated[
        int | None, typer.Option(min=0, max=63, help="In place of PAPERWAKE_SHARD.")
    ] = None,
    instance: Annotated[str, typer.Option(hidden=True)] = "",
) -> None:
    """Run one service, for a container or as a further replica."""
    from paperwake.cli.serve import run_named_service

    run_named_service(service, port, shard, instance)


def show_system_status(as_json: Annotated[bool, typer.Option("--json")] = False) -> None:
    """Show what is stored, what is pending, and what is running."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.output.status_text import format_system_status

    status = create_api_client().get("status")
    print(json.dumps(status, indent=2) if as_json else format_system_status(status))


def show_or_replay_dead_letters(
    replay: Annotated[bool, typer.Option("--replay", help="Process them again.")] = False,
) -> None:
    """List the oldest 1,000 events, queue keys and rows that could not be processed."""
    from paperwake.cli.api_client.client import create_api_client

    if replay:
        print(f"Replayed {create_api_client().post('dead-letters/replay')['replayed']:,}.")
        return
    for dead_letter in create_api_client().get("dead-letters"):
        print(*dead_letter.values(), sep="  ")
