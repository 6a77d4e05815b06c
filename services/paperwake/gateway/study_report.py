"""The blind study's result: how many of each method's top 10 were rated 1, 1–2 and 1–3."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from paperwake.proto.v1.state_pb2 import StudyResponse
from paperwake.shared.recommender.sparse.arrays import FloatArray

RATING_CUTOFFS = (1, 2, 3)  # 1 is the best rating


class MethodResult(BaseModel):
    method: str
    means: list[float] = Field(description="Papers a volunteer rated 1, 1–2 and 1–3.")
    p_values: list[float | None] = Field(description="That the first method is no better.")


class Report(BaseModel):
    volunteers: int = Field(description="Who rated every paper. Only they count.")
    unfinished: int
    methods: list[MethodResult]


def build_study_report(methods: Sequence[str], responses: Sequence[StudyResponse]) -> Report:
    complete_responses = [response for response in responses if _is_complete(response)]
    # Shape: (volunteers, methods, rating cutoffs).
    counts = np.array([_count_ratings(response) for response in complete_responses], float)
    results = [
        MethodResult(
            method=method,
            means=counts[:, index].mean(axis=0).tolist(),
            p_values=[
                _compute_p_value(differences) for differences in (counts[:, 0] - counts[:, index]).T
            ],
        )
        for index, method in enumerate(methods if complete_responses else ())
    ]
    return Report(
        volunteers=len(complete_responses),
        unfinished=len(responses) - len(complete_responses),
        methods=results,
    )


def _is_complete(response: StudyResponse) -> bool:
    return all(
        work_key in response.ratings
        for ranked_list in response.ranked_lists
        for work_key in ranked_list.works
    )


def _count_ratings(response: StudyResponse) -> list[list[int]]:
    """Count the papers rated at or below each cutoff. Shape: (methods, rating cutoffs)."""
    return [
        [
            sum(response.ratings[work_key] <= cutoff for work_key in ranked_list.works)
            for cutoff in RATING_CUTOFFS
        ]
        for ranked_list in response.ranked_lists
    ]


def _compute_p_value(differences: FloatArray) -> float | None:
    """Run a one-tailed paired t-test, as in the thesis; None if `differences` is constant."""
    from scipy.special import stdtr

    if len(differences) < 2 or not differences.std():
        return None
    t_statistic = differences.mean() / differences.std(ddof=1) * math.sqrt(len(differences))
    return float(stdtr(len(differences) - 1, -t_statistic))
