"""The `doctor` command, which runs the diagnostic checks."""

import typer


def run_doctor() -> None:
    """Check Redis, mail, the public address, the model and the services, and say what to fix."""
    import asyncio

    from paperwake.cli.doctor.runner import run_checks
    from paperwake.cli.redis_access import load_system_settings

    results = asyncio.run(run_checks(load_system_settings()))
    print(*results, sep="\n")
    if any(result.status == "FAULT" for result in results):
        raise typer.Exit(1)
