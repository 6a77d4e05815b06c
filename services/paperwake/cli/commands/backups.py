"""The `backup` and `restore` commands."""

from pathlib import Path
from typing import Annotated

import typer

RESTORE_WARNING_TEMPLATE = """\
The backup of {created_at:%Y-%m-%d %H:%M} UTC is restored, and alerts are held. \
It cannot know of later:
  unsubscribes, bounces and deleted accounts: those people are subscribed again;
  revoked keys: they work again;
  mail: alerts that were waiting then may have been sent since;
  papers: push them again with --backfill, or they alert again. Harvesters fetch theirs again.
Then run `paperwake mail resume`, with --discard to drop the alerts that are waiting."""


def back_up_system(file: Path) -> None:
    """Write all stored data to a file. The system keeps running, and no push fails."""
    from paperwake.cli.backups.create import create_backup
    from paperwake.cli.redis_access import run_with_redis

    run_with_redis(lambda redis: create_backup(redis, file))
    size_mib = file.stat().st_size / 2**20
    print(f"Wrote {file} ({size_mib:,.1f} MiB). It holds subscribers' addresses.")


def restore_system(
    file: Path,
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard the system's current data.")
    ] = False,
) -> None:
    """Restore a backup. The services restart, and alerts are held."""
    from paperwake.cli.backups.restore import restore_backup
    from paperwake.cli.redis_access import run_with_redis, wait_for_services
    from paperwake.shared.observability.heartbeats import list_live_processes

    running_services = {process.service for process in run_with_redis(list_live_processes)}
    created_at = run_with_redis(lambda redis: restore_backup(redis, file, replace))
    try:
        run_with_redis(lambda redis: wait_for_services(redis, running_services))
    finally:
        print(RESTORE_WARNING_TEMPLATE.format(created_at=created_at))
