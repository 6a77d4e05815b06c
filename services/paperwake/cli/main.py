"""The command line's entry point."""

import errno
import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from paperwake.cli.commands import (
    authors,
    backups,
    catalogue,
    doctor,
    evaluation,
    harvest,
    keys,
    mail,
    models,
    sources,
    study,
    subscribers,
    system,
)
from paperwake.shared.errors import UserError

app = typer.Typer(
    help="Tell authors about the new papers that they would want to read, and why.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 110},
)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": system.start_demo,
    "up": system.start_local_system,
    "serve": system.serve_service,
    "status": system.show_system_status,
    "doctor": doctor.run_doctor,
    "dead-letters": system.show_or_replay_dead_letters,
    "backup": backups.back_up_system,
    "restore": backups.restore_system,
    "import": catalogue.import_files,
    "push": catalogue.push_files,
    "convert": catalogue.convert_files,
    "bootstrap": harvest.bootstrap_catalogue,
    "subscribe": subscribers.upload_subscribers,
    "feed": subscribers.show_feeds,
    "why": subscribers.show_alert_diagnostics,
    "feedback": subscribers.upload_feedback,
    "sign-in": subscribers.print_sign_in_link,
    "digest": mail.send_or_preview_digests,
    "mailbox": mail.show_mailbox,
    "train": models.run_model_training,
    "model": models.show_model,
    "rollback": models.run_model_rollback,
    "reshard": models.reshard_subscribers,
    "taxonomy": models.configure_taxonomy,
    "relations": models.upload_relations,
    "evaluate": evaluation.evaluate_methods,
    "fit-defaults": evaluation.export_default_model,
}
for name, command in COMMANDS.items():
    app.command(name)(command)
app.add_typer(harvest.harvest_app, name="harvest")
app.add_typer(mail.mail_app, name="mail")
app.add_typer(study.study_app, name="study")
app.add_typer(authors.authors_app, name="authors")
app.add_typer(keys.keys_app, name="keys")
app.add_typer(sources.sources_app, name="sources")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version  # imported here to keep `--help` fast

        print(f"paperwake {version('paperwake')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # escape what the terminal cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="paperwake")
    except UserError as error:
        sys.exit(str(error))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        sys.exit(f"{error.filename or 'A file'} cannot be written, because its disk is full.")
