"""Renders an evaluation report as text or as one self-contained HTML page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from jinja2 import Environment, PackageLoader

from paperwake.trainer.evaluation.comparison import (
    ALPHA_GRID,
    BETA_GRID,
    EVALUATION_METRICS,
    MethodEvaluation,
    MetricEstimate,
)
from paperwake.trainer.evaluation.replay import ReplayResult


class ReportSection(NamedTuple):
    heading: str
    rows: list[list[str]]  # the first is the header


@dataclass
class EvaluationReport:
    title: str
    notes: list[str]
    results: list[MethodEvaluation]  # `hybrid` first
    sweep: dict[tuple[float, int], MetricEstimate] = field(default_factory=dict)
    ablations: list[MethodEvaluation] = field(default_factory=list)
    replay: ReplayResult | None = None

    def build_sections(self) -> dict[str, ReportSection]:
        sections = {"methods": ReportSection("Methods", self._build_rows(self.results))}
        if self.ablations:
            sections["ablations"] = ReportSection(
                "hybrid, less one part", self._build_rows(self.ablations)
            )
        if self.sweep:
            rows = [
                [f"α {alpha:g}", *(_format_estimate(self.sweep[alpha, beta]) for beta in BETA_GRID)]
                for alpha in ALPHA_GRID
            ]
            sections["sweep"] = ReportSection(
                "MAP of the concept tree", [["", *(f"β {beta}" for beta in BETA_GRID)], *rows]
            )
        if self.replay:
            sections["replay"] = ReportSection(
                "A replay with weekly mail",
                [["", ""], *map(list, self.replay.formatted_metrics.items())],
            )
        return sections

    def _build_rows(self, results: Sequence[MethodEvaluation]) -> list[list[str]]:
        def format_p_value(result: MethodEvaluation) -> str:
            p_value = result.compute_p_value(self.results[0])
            if result is self.results[0]:
                return ""
            return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"

        rows = [
            [result.name, *map(_format_estimate, result.figures.values()), format_p_value(result)]
            for result in results
        ]
        return [["", *EVALUATION_METRICS, "p"], *rows]


def render_evaluation_text(report: EvaluationReport) -> Iterator[str]:
    yield report.title
    yield from report.notes
    for heading, rows in report.build_sections().values():
        yield f"\n{heading}"
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield from (
            "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows if any(row)
        )


def render_evaluation_html(report: EvaluationReport) -> str:
    environment = Environment(loader=PackageLoader("paperwake.trainer.evaluation"), autoescape=True)
    return environment.get_template("report.html").render(
        findings=report, alphas=ALPHA_GRID, betas=BETA_GRID, day=date.fromordinal
    )


def _format_estimate(estimate: MetricEstimate) -> str:
    return f"{estimate.mean:.4f} ± {estimate.error:.4f}"
