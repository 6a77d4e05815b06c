"""Offline evaluation commands. They read a catalogue file and need no server."""

from pathlib import Path
from typing import Annotated

import typer


def evaluate_methods(
    corpus: Annotated[
        Path, typer.Argument(help="JSON Lines, plain or gzipped, with dates and references.")
    ],
    year: Annotated[
        int,
        typer.Option(
            min=1000, max=9000, help="Rank this year's papers; later citations are the answers."
        ),
    ],
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", help="Compare only this with hybrid; repeatable.  [default: all]"),
    ] = None,
    hide_citations: Annotated[
        bool,
        typer.Option(
            "--fresh/--cited",
            help="Whether nothing cites the year's papers yet, as when alerts go out.",
        ),
    ] = True,
    replay: Annotated[
        bool, typer.Option("--replay", help="Also feed the year week by week, and count the mail.")
    ] = False,
    ablate: Annotated[
        bool, typer.Option("--ablate", help="Also rank without each group of signals.")
    ] = False,
    hidden_reference_fraction: Annotated[
        float,
        typer.Option(
            "--without-references",
            min=0,
            max=1,
            metavar="SHARE",
            help="Hide this share of the reference lists.",
        ),
    ] = 0,
    report_path: Annotated[
        Path | None,
        typer.Option("--report", metavar="FILE.html", help="Also write a report with plots."),
    ] = None,
) -> None:
    """Compare the ranking methods on a split in time."""
    from paperwake.cli.evaluation import run_evaluation

    run_evaluation(
        corpus,
        year,
        methods or [],
        hide_citations,
        replay,
        ablate,
        hidden_reference_fraction,
        report_path,
    )


def export_default_model(
    corpus_specs: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE:YEAR...", help="A catalogue, and the first year to leave out."
        ),
    ],
    output_path: Annotated[
        Path, typer.Option("--output", help="Where to write the model, as JSON.")
    ],
) -> None:
    """For maintainers: make the weights that ship with paperwake. Needs no server."""
    from google.protobuf import json_format

    from paperwake.cli.corpus_loader import read_corpus
    from paperwake.shared.errors import UserError
    from paperwake.trainer.default_model import fit_default_model

    corpora = []
    for corpus_spec in corpus_specs:
        file_name, _, year = corpus_spec.rpartition(":")
        if not (file_name and year.isdigit()):
            raise UserError("Write each corpus as FILE:YEAR.")
        corpora.append(read_corpus(Path(file_name), before=int(year)))
    output_path.write_text(
        json_format.MessageToJson(fit_default_model(corpora), sort_keys=True) + "\n",
        encoding="utf-8",
    )
