"""The demo's synthetic catalogue, and new papers that are relevant to its authors."""

from paperwake.cli.demo.synthetic_data import generate_demo_authors, generate_demo_catalogue
from tests.support.catalogues import LAST_PUBLICATION_DATE, make_paper, make_work_key

SAMPLE_PAPERS = generate_demo_catalogue(480, LAST_PUBLICATION_DATE)
SAMPLE_AUTHOR_IDS = [author["id"] for author in generate_demo_authors()]


def get_sample_papers_by_author(author):
    return [paper for paper in SAMPLE_PAPERS if author in (a["id"] for a in paper["authors"])]


def make_relevant_paper(author, paper_id, **overrides):
    """Build a new author's paper on the topic of `author` that cites their last three papers."""
    own_papers = get_sample_papers_by_author(author)[-3:]
    fields = {
        # Unique tokens, so that two such papers are not detected as duplicates.
        "abstract": " ".join(
            [own_papers[-1]["abstract"], *(f"x{n}y{make_work_key(paper_id)}" for n in range(30))]
        ),
        "keywords": own_papers[-1]["keywords"],
        "published": str(LAST_PUBLICATION_DATE),
    }
    references = [paper["id"] for paper in own_papers] + own_papers[-1]["references"]
    return make_paper(
        paper_id,
        f"{own_papers[-1]['title']} ({paper_id})",
        [f"newcomer-{paper_id}"],
        references,
        **fields | overrides,
    )
