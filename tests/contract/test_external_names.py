import tomllib

import pytest

from tests.contract.extraction import KINDS, extract_names
from tests.contract.internals import ROOT
from tests.contract.snapshots import (
    SNAPSHOT_DIRECTORY,
    describe_differences,
    extend_snapshot,
    read_snapshot,
)
from tests.support.system import run_cli


@pytest.fixture(scope="module")
def names_by_kind(tmp_path_factory):
    return extract_names(tmp_path_factory.mktemp("contract"))


@pytest.mark.parametrize("kind", KINDS)
def test_external_names_match_the_snapshot(names_by_kind, kind):
    assert names_by_kind[kind]
    if message := describe_differences(SNAPSHOT_DIRECTORY / f"{kind}.txt", names_by_kind[kind]):
        pytest.fail(message, pytrace=False)


def test_no_template_reads_an_undefined_attribute(names_by_kind):
    assert names_by_kind["undefined_attributes"] == set()


def test_the_scenario_renders_every_template(names_by_kind):
    files = {name for name in names_by_kind["templates"] if " " not in name}
    assert names_by_kind["rendered_templates"] == files, "extend portal_scenario.py"


def test_pinning_accepts_an_added_name_but_never_a_removed_one(tmp_path):
    path = tmp_path / "names.txt"
    extend_snapshot(path, {"kept", "old"})
    assert "`make pin`:\n  + new" in describe_differences(path, {"kept", "old", "new"})
    assert extend_snapshot(path, {"kept", "new"}) == 1
    assert read_snapshot(path) == {"kept", "old", "new"}
    assert describe_differences(path, {"kept", "new"}).endswith("Restore them:\n  - old")
    assert describe_differences(path, {"kept", "old", "new"}) == ""


def test_the_version_option_prints_the_project_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert run_cli("--version").stdout == f"paperwake {project['version']}\n"
