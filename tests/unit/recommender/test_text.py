import os
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paperwake.classifier.encoder import get_available_cpu_count
from paperwake.shared.recommender.text.tokenization import tokenize_text

TOKEN_PATTERN = r"[^\W_\u3040-\u30ff\u3400-\u9fff]+|[\u3040-\u30ff\u3400-\u9fff]|[.,;:!?()]"


@given(st.text() | st.text(st.characters(max_codepoint=127)) | st.text("aÉß_-.( \t漢・ー\u3099½"))
def test_tokens_are_words_ideographs_and_phrase_delimiters(text):
    normalized = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).casefold()
    assert tokenize_text(text) == re.findall(TOKEN_PATTERN, normalized)


@pytest.mark.parametrize(
    ("cgroup_files", "expected_count"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_the_cpu_count_respects_affinity_and_the_cgroup_quota(
    cgroup_files, expected_count, tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    (tmp_path / "cpu").mkdir()
    for name, text in cgroup_files.items():
        (tmp_path / name).write_text(text)
    assert get_available_cpu_count(tmp_path) == expected_count
