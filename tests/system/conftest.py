import pytest

from tests.support.sample import SAMPLE_AUTHOR_IDS, SAMPLE_PAPERS
from tests.support.system import run_system


@pytest.fixture(scope="package")
def system(tmp_path_factory):
    """One system for the tests that can share it. Each uses an author and papers of its own."""
    with run_system(tmp_path_factory.mktemp("shared")) as shared_system:
        shared_system.load_catalogue(SAMPLE_PAPERS, SAMPLE_AUTHOR_IDS)
        yield shared_system


@pytest.fixture
def reader(_readers=iter(SAMPLE_AUTHOR_IDS[::2] + SAMPLE_AUTHOR_IDS[1:-1:2])):  # noqa: B008
    return next(_readers)


@pytest.fixture
def empty_system(tmp_path):
    with run_system(tmp_path) as new_system:
        yield new_system
