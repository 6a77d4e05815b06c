import json

import numpy as np
import pytest

from paperwake.shared.errors import UserError
from paperwake.shared.recommender.ranking.methods import RANKING_METHODS
from paperwake.trainer import metrics
from paperwake.trainer.evaluation.temporal_split import build_temporal_split
from tests.support.catalogues import generate_papers, make_corpus
from tests.support.system import build_environment, run_cli

PAPERS = generate_papers(size=1200, people=144, days=1800)


def test_metrics_match_manually_computed_values():
    scores = np.array([[5.0, 4, 3, 2, 1, -np.inf]])
    seen = np.array([[0, 0, 1, 0, 0, 0]], bool)
    relevant = np.array([[0, 1, 0, 0, 1, 1]], bool)
    hits = metrics.compute_hit_mask(metrics.get_top_k_indices(scores, seen), relevant)
    relevant_counts = np.array([3])
    assert metrics.compute_average_precision(hits, relevant_counts) == pytest.approx(
        (1 / 2 + 2 / 4) / 3
    )
    assert metrics.compute_reciprocal_rank(hits) == 1 / 2
    ideal_dcg = 1 + 1 / np.log2(3) + 1 / 2
    assert metrics.compute_ndcg(hits, relevant_counts, 10) == pytest.approx(
        (1 / np.log2(3) + 1 / np.log2(5)) / ideal_dcg
    )


def test_evaluate_prints_every_method_and_writes_a_report(tmp_path):
    papers_path = tmp_path / "<b>papers.jsonl"
    papers_path.write_text("\n".join(map(json.dumps, PAPERS)))
    options = "--year", 2023, "--replay", "--ablate", "--report", tmp_path / "report.html"
    output = run_cli(
        "evaluate", papers_path, *options, env=build_environment(encoder="none")
    ).stdout
    map_by_method = {
        line.split()[0]: float(line.split()[1])
        for line in output.splitlines()
        if line.startswith(tuple(f"{method}  " for method in RANKING_METHODS))
    }
    assert list(map_by_method) == list(RANKING_METHODS)
    assert (
        min(map_by_method["hybrid"], map_by_method["tfidf"], map_by_method["rwr"]) > 0.1
    )  # a random ranking scores about 0.03
    for expected_text in "α 0.33", "without walks", "Mails per author":
        assert expected_text in output
    report_html = (tmp_path / "report.html").read_text()
    assert report_html.count("<svg") == 4
    assert "<b>" not in report_html


@pytest.mark.parametrize(
    ("year", "expected_message"), [(1990, "no papers of 1990"), (2024, "papers after that year")]
)
def test_a_year_that_cannot_be_evaluated_is_named_in_the_error(year, expected_message):
    with pytest.raises(UserError, match=expected_message):
        build_temporal_split(make_corpus(PAPERS[-400:]), year, fresh=True, hidden_reference_share=0)
