"""Commands that run the blind user study described in the concept-tree thesis."""

from typing import Annotated

import typer

study_app = typer.Typer(help="Have volunteers rate several methods blind.", no_args_is_help=True)

DEFAULT_STUDY_METHODS = ["hybrid", "concept-tree", "concept-vector", "tfidf"]


@study_app.command("start")
def start_study(
    methods: Annotated[
        list[str] | None,
        typer.Argument(
            help=f"The first is tested against the rest.  "
            f"[default: {' '.join(DEFAULT_STUDY_METHODS)}]"
        ),
    ] = None,
) -> None:
    """Open a study, in place of any earlier one."""
    from paperwake.cli.api_client.client import create_api_client

    study = create_api_client().post("study", json={"methods": methods or DEFAULT_STUDY_METHODS})
    print(f"Invite volunteers to {study['url']}")


@study_app.command("stop")
def stop_study() -> None:
    """Take no more ratings. The report stays."""
    from paperwake.cli.api_client.client import create_api_client

    create_api_client().delete("study")


@study_app.command("report")
def show_study_report() -> None:
    """Show how many of each method's top 10 were rated 1, 1–2 and 1–3."""
    from paperwake.cli.api_client.client import create_api_client

    report = create_api_client().get("study")
    print(
        f"{report['volunteers']} volunteer(s) have finished, and {report['unfinished']} have not."
    )
    if not report["methods"]:
        return
    print(f"{'':<16}{'rated 1':<18}{'rated 1–2':<18}rated 1–3")
    for row in report["methods"]:
        cells = (
            f"{mean:.1f}" + ("" if p_value is None else f" (p {p_value:.3f})")
            for mean, p_value in zip(row["means"], row["p_values"], strict=True)
        )
        print(f"{row['method']:<16}" + "".join(f"{cell:<18}" for cell in cells).rstrip())
    print(f"p is a one-tailed paired t-test of {report['methods'][0]['method']} being better.")
