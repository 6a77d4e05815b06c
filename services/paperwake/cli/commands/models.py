"""Commands that train, configure and inspect the model."""

import json
from pathlib import Path
from typing import Annotated

import typer

from paperwake.shared.errors import UserError


def run_model_training() -> None:
    """Fit a model on what is stored, and return when it is live. A better live model stays."""
    _run_training_job("trainings")


def run_model_rollback() -> None:
    """Go back to the model before the live one."""
    _run_training_job("rollbacks")


def reshard_subscribers(shards: Annotated[int, typer.Argument(min=1, max=64)]) -> None:
    """Spread the subscribers over this many shards. Feeds and alerts go on meanwhile."""
    _run_training_job("shards", {"shards": shards})


def configure_taxonomy(
    file: Annotated[
        Path | None, typer.Argument(help="CSV, SKOS or MeSH trees, plain or gzipped.")
    ] = None,
    from_records: Annotated[
        str | None,
        typer.Option(
            metavar="KIND", help="Use the records' own labels: concept, keyword, or an entity kind."
        ),
    ] = None,
    induce: Annotated[
        bool, typer.Option("--induce", help="Go back to topics found in the catalogue.")
    ] = False,
) -> None:
    """Choose the taxonomy. Feeds keep working while papers are classified anew."""
    from paperwake.cli.input.taxonomies.reader import read_taxonomy

    if sum(map(bool, (file, from_records, induce))) != 1:
        raise UserError("Give one of FILE, --from-records and --induce.")
    _run_training_job(
        "taxonomy", {"concepts": read_taxonomy(file) if file else [], "from_records": from_records}
    )


def upload_relations(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE.csv", help="Columns kind, from, to and, if it differs, to_kind."
        ),
    ],
) -> None:
    """Replace the relations between entities, such as gene to gene, and train."""
    from paperwake.cli.input.tables import read_csv_table

    rows = read_csv_table(file, ("kind", "from", "to")).get_validated_rows()
    relations = [
        {
            "kind": row["kind"],
            "name": row["from"],
            "other_kind": row.get("tokind") or row["kind"],
            "other_name": row["to"],
        }
        for row in rows.values()
    ]
    _run_training_job("relations", relations)


def show_model(
    show_topics: Annotated[
        bool, typer.Option("--topics", help="Show the taxonomy instead.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Show the live model's paths and signals, with their weights and meanings."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.output.model_text import format_model_weights, format_topic_tree

    live_model = create_api_client().get("model")
    if as_json:
        print(json.dumps(live_model, indent=2))
    elif show_topics:
        print(*format_topic_tree(live_model), sep="\n")
    else:
        print(*format_model_weights(live_model), sep="\n")


def _run_training_job(resource: str, body: object = None) -> None:
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.api_client.polling import submit_and_wait_for_training_job

    print(submit_and_wait_for_training_job(create_api_client(), resource, body))
