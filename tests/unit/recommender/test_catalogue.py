from collections import Counter
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest

from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.catalogue.clock import DAYS_PER_YEAR, compute_watermark
from paperwake.shared.recommender.catalogue.user_profiles import (
    MAX_SEED_PAPERS,
    build_seed_sets,
    compute_seen_mask,
)
from tests.support.catalogues import make_paper, make_person_key, make_work, make_work_key


def build_catalogue(papers):
    catalogue = Catalogue()
    catalogue.apply_works([make_work(paper) for paper in papers])
    return catalogue


def get_recent_keys(catalogue):
    return set(catalogue.papers.keys[catalogue.select_papers()].tolist())


def test_the_watermark_of_a_tiny_catalogue_is_its_latest_date():
    catalogue = build_catalogue(
        [make_paper("old", published="2019"), make_paper("new", published="2020")]
    )
    assert catalogue.watermark == date(2020, 12, 31).toordinal()
    assert get_recent_keys(catalogue) == {make_work_key("new")}


LAST_DAY = date(2020, 12, 31).toordinal()
# Synthetic catalogues of ten years: two papers a day, and one conference a year.
DAILY_COUNTS = Counter(dict.fromkeys(range(LAST_DAY - 10 * DAYS_PER_YEAR, LAST_DAY + 1), 2))
ANNUAL_COUNTS = Counter({date(year, 12, 31).toordinal(): 700 for year in range(2011, 2021)})


@pytest.mark.parametrize("daily_counts", [DAILY_COUNTS, ANNUAL_COUNTS], ids=["daily", "annual"])
@pytest.mark.parametrize(
    ("misdated", "max_lead_days"),
    [
        pytest.param({LAST_DAY + 100: 19}, 0, id="19 papers"),
        pytest.param({LAST_DAY + DAYS_PER_YEAR: 20}, 91, id="20 papers, a year late"),
        pytest.param({LAST_DAY + DAYS_PER_YEAR: 300}, 273, id="300 papers, a year late"),
        pytest.param({LAST_DAY + 3 * DAYS_PER_YEAR: 5000}, 0, id="5000 papers, three years late"),
        pytest.param(
            {LAST_DAY + 2 * DAYS_PER_YEAR: 900, LAST_DAY + 5 * DAYS_PER_YEAR: 900},
            0,
            id="two batches",
        ),
        pytest.param({LAST_DAY + 30 * month: 2 for month in range(1, 40)}, 91, id="scattered"),
    ],
)
def test_misdated_papers_advance_the_watermark_by_a_bounded_amount(
    daily_counts, misdated, max_lead_days
):
    watermark = compute_watermark(daily_counts + Counter(misdated))
    assert compute_watermark(daily_counts) <= watermark <= LAST_DAY + max_lead_days


@pytest.mark.parametrize(
    ("daily_counts", "arrivals", "expected"),
    [
        (
            DAILY_COUNTS,
            dict.fromkeys(range(LAST_DAY + 1, LAST_DAY + DAYS_PER_YEAR + 1), 2),
            LAST_DAY + DAYS_PER_YEAR - 9,
        ),
        (ANNUAL_COUNTS, {LAST_DAY + DAYS_PER_YEAR: 500}, LAST_DAY + DAYS_PER_YEAR),
        # Live pushes after the import of an old corpus, at a fraction of its rate.
        (DAILY_COUNTS, dict.fromkeys(range(LAST_DAY + 2000, LAST_DAY + 2201), 1), LAST_DAY + 2181),
    ],
)
def test_the_watermark_advances_with_sustained_publishing(daily_counts, arrivals, expected):
    assert compute_watermark(daily_counts + Counter(arrivals)) == expected


def test_papers_dated_2099_neither_advance_the_watermark_nor_are_recent():
    papers = [make_paper(f"p{number}", published="2024-06") for number in range(100)]
    misdated = [make_paper(f"m{number}", published="2099") for number in range(20)]
    catalogue = build_catalogue(papers + misdated)
    assert catalogue.watermark == date(2024, 6, 30).toordinal()
    assert get_recent_keys(catalogue) == {make_work_key(fields["id"]) for fields in papers}


def test_forthcoming_papers_are_recent_and_count_from_their_arrival():
    today = datetime.now(UTC).date()
    dates = [str(today.year), str(today + timedelta(40))[:7], str(today.year + 1)]
    catalogue = build_catalogue([make_paper(published, published=published) for published in dates])
    assert get_recent_keys(catalogue) == set(map(make_work_key, dates))
    assert today.toordinal() <= catalogue.watermark <= datetime.now(UTC).toordinal()


def test_an_ancillary_work_joins_the_graph_but_is_never_selected():
    erratum = make_paper("erratum", "Erratum: Tides", cites=["tides"], published="2024-07")
    catalogue = build_catalogue([make_paper("tides", "Tides"), erratum])
    assert (
        catalogue.citation.backward.degree[catalogue.papers.get_index(make_work_key("tides"))] == 1
    )
    assert get_recent_keys(catalogue) == {make_work_key("tides")}
    assert catalogue.count_recent_papers() == 1
    assert catalogue.watermark == date(2024, 6, 1).toordinal()


def test_every_paper_of_an_undated_catalogue_is_recent():
    assert get_recent_keys(
        build_catalogue([make_paper("a", published=""), make_paper("b", published="")])
    ) == {make_work_key("a"), make_work_key("b")}


def test_a_cited_doi_is_normalized():
    papers = [
        make_paper("mine", by=["a"], cites=["https://doi.org/10.1000/ABC"]),
        make_paper("10.1000/abc"),
    ]
    catalogue = build_catalogue(papers)
    users = np.array([catalogue.people.get_index(make_person_key("a"))])
    cited = catalogue.papers.get_index(make_work_key("10.1000/abc"))
    assert compute_seen_mask(catalogue, users, np.array([cited])).all()


def test_a_prolific_author_has_a_bounded_seed_set_but_all_their_papers_are_seen():
    papers = [
        make_paper(f"p{index}", by=["a"], published=str(1700 + index))
        for index in range(MAX_SEED_PAPERS + 20)
    ]
    catalogue = build_catalogue(papers)
    users = np.array([catalogue.people.get_index(make_person_key("a"))])
    assert build_seed_sets(catalogue, users)["wrote"].nnz == MAX_SEED_PAPERS
    assert compute_seen_mask(catalogue, users, catalogue.select_papers(since=0)).all()
