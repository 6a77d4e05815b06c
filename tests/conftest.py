import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that share one system run in one worker, and so always in the same order."""
    for item in items:
        group = "system" if "system" in item.fixturenames else item.path.name
        item.add_marker(pytest.mark.xdist_group(group))
