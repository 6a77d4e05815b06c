"""The bundled model, which is used until one has been trained on the catalogue."""

from functools import cache
from pathlib import Path

from google.protobuf import json_format

from paperwake.proto.v1.model_pb2 import FeatureScale, Model

MIN_PAPERS_TO_FIT = 50
CO_SAVED_FEATURE = "cited saver ~saver | even"
MIN_CO_SAVED_MEAN = 0.01
DEFAULT_MODEL_FILE = Path(__file__).with_name("default_model.json")


@cache
def load_default_model() -> Model:
    return json_format.Parse(DEFAULT_MODEL_FILE.read_text(encoding="utf-8"), Model())


def get_feature_scales(model: Model) -> dict[str, FeatureScale]:
    """Return scales by feature name. A feature absent from the fit keeps its default scale."""
    scales = {scale.signal: scale for scale in (*load_default_model().scales, *model.scales)}
    return add_feedback_scales(scales)


def has_user_scales(model: Model) -> bool:
    """Return whether any user had written or saved a paper when `model` was fitted."""
    return any(scale.signal == "person: papers" for scale in model.scales)


def add_feedback_scales(scales: dict[str, FeatureScale]) -> dict[str, FeatureScale]:
    """Return `scales` with those of the feedback features, which are often too rare to measure.

    Similarity to a disliked paper uses the scale of similarity to an authored one. The co-saving
    scale has a lower bound, or a single save by another user would dominate the score.
    """
    disliked_scales = {
        name.replace("wrote", "disliked"): scale
        for name, scale in scales.items()
        if name.endswith("nearest in wrote")
    }
    co_saved_scale = FeatureScale(
        mean=max(scales.get(CO_SAVED_FEATURE, FeatureScale()).mean, MIN_CO_SAVED_MEAN)
    )
    return scales | disliked_scales | {CO_SAVED_FEATURE: co_saved_scale}
