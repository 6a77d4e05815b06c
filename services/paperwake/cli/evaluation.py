"""Run an offline evaluation with progress bars, and output its report."""

from pathlib import Path

from paperwake.cli.corpus_loader import read_corpus
from paperwake.cli.output.progress import create_progress_bars
from paperwake.shared.errors import UserError
from paperwake.shared.recommender.ranking.methods import HYBRID_METHOD, RANKING_METHODS
from paperwake.shared.recommender.text.concepts import ConceptTreeOptions
from paperwake.shared.settings import load_settings
from paperwake.trainer.evaluation.comparison import MethodEvaluator
from paperwake.trainer.evaluation.replay import ReplayOptions, run_replay
from paperwake.trainer.evaluation.report import (
    EvaluationReport,
    render_evaluation_html,
    render_evaluation_text,
)
from paperwake.trainer.evaluation.temporal_split import build_temporal_split

EVALUATION_HORIZON_YEARS = 3
EVALUATION_LEGEND = (
    "A paper is relevant if the author first cites it in the next three years. ± is the standard "
    "error over authors, and p is a paired t-test of MAP against hybrid. Discovery MAP counts only "
    "papers by people with whom the author has never written."
)


def run_evaluation(
    corpus_path: Path,
    year: int,
    methods: list[str],
    hide_citations: bool,
    include_replay: bool,
    include_ablations: bool,
    hidden_reference_fraction: float,
    report_path: Path | None,
) -> None:
    """Compare `methods` (all, if empty) on the papers of `year`, training on earlier years.

    Prints the report, and also writes it as HTML if `report_path` is given.
    """
    methods = list(dict.fromkeys([HYBRID_METHOD, *map(str.lower, methods or RANKING_METHODS)]))
    settings = load_settings()
    if unknown_methods := [method for method in methods if method not in RANKING_METHODS]:
        raise UserError(
            f"The method {unknown_methods[0]!r} is not one of {', '.join(RANKING_METHODS)}."
        )
    if report_path and not report_path.parent.is_dir():
        raise UserError(f"{report_path.parent}: no such directory.")
    corpus = read_corpus(corpus_path, year + 1, EVALUATION_HORIZON_YEARS)
    concept_tree_options = ConceptTreeOptions(
        settings.concept_alpha, settings.concept_beta, settings.concept_recency
    )
    with create_progress_bars() as progress:
        task_id = progress.add_task(f"Training on the years before {year}", total=None)
        split = build_temporal_split(corpus, year, hide_citations, hidden_reference_fraction)
        evaluator = MethodEvaluator(split)
        queries = split.queries
        citation_note = (
            "before anything cites them" if hide_citations else "with the citations of that year"
        )
        notes = [
            f"{len(queries.papers):,} papers are ranked for {len(queries):,} authors, "
            f"{citation_note}.",
            split.model.summary,
            EVALUATION_LEGEND,
        ]
        results = [
            evaluator.evaluate_method(method, concept_tree_options)
            for method in progress.track(methods, description="Ranking")
        ]
        report = EvaluationReport(f"{corpus_path.name}, split at {year}", notes, results)
        if hidden_reference_fraction:
            top_10_share, relevant_share = evaluator.compute_shares_without_references()
            notes.append(
                f"The reference lists of {hidden_reference_fraction:.0%} of papers are hidden. "
                f"Papers with none take {top_10_share:.0%} of hybrid's top 10, and are "
                f"{relevant_share:.0%} of the relevant ones."
            )
        if "concept-tree" in methods:
            progress.update(task_id, description="Sweeping α and β")
            report.sweep = evaluator.run_grid_search()
        if include_ablations:
            progress.update(task_id, description="Leaving out groups of signals")
            report.ablations = list(evaluator.run_ablations())
        if include_replay:
            progress.update(task_id, description="Replaying the year")
            report.replay = run_replay(
                split, ReplayOptions(settings.alert_lift, settings.feed_size, settings.mail_size)
            )
    print(*render_evaluation_text(report), sep="\n")
    if report_path:
        try:
            report_path.write_text(render_evaluation_html(report), encoding="utf-8")
        except OSError as error:
            raise UserError(f"{report_path}: cannot be written: {error.strerror}.") from None
