"""The names by which a stored model refers to features, and their validation.

A model may omit a feature that this release computes; that feature then has weight 0. The reverse
is an error, because the weight or scale of an unknown name would be dropped silently.
"""

import re

from paperwake.proto.v1.model_pb2 import Model
from paperwake.shared.errors import TransientError

# Every feature that is not a metapath. Tests compare these with what the services compute.
FIXED_FEATURES = frozenset(
    {
        "concepts: tree of cited_lately",
        "concepts: tree of wrote",
        "meaning: cosine to circle",
        "meaning: mean to cited_lately",
        "meaning: mean to wrote",
        "meaning: mean to wrote_lately",
        "meaning: nearest in cited_lately",
        "meaning: nearest in disliked",
        "meaning: nearest in wrote",
        "meaning: nearest in wrote_lately",
        "paper: authors",
        "paper: citations",
        "paper: citations for its age",
        "paper: citations of its authors' new papers",
        "paper: citations of new references",
        "paper: its authors' citations",
        "paper: its authors' citations a paper",
        "paper: its authors' new papers",
        "paper: its authors' papers",
        "paper: lack of references",
        "paper: newness of references",
        "paper: references",
        "paper: terms",
        "person: papers",
        "person: references",
        "person: share of papers without references",
        "terms: cosine to circle",
        "terms: mean to cited_lately",
        "terms: mean to wrote",
        "terms: mean to wrote_lately",
        "terms: nearest in cited_lately",
        "terms: nearest in disliked",
        "terms: nearest in wrote",
        "terms: nearest in wrote_lately",
    }
)
SEED_SETS = ("wrote", "wrote_lately", "cited", "cited_lately", "cited_new", "disliked", "year")
METAPATH_RELATIONS = ("cites", "author", "owner", "saver", "word", "tag", "related")
RESTART_WALK_RELATIONS = frozenset({"cites", "~cites", "wrote", "read", "word", "tag"})

_STEP = rf"recent|~?({'|'.join(METAPATH_RELATIONS)}|has:\S*)"
_METAPATH = re.compile(rf"({'|'.join(SEED_SETS)})( ({_STEP}))+( \| (even|peak|even peak))?")


class UnknownFeatureError(TransientError):
    """A model names a feature that this release does not compute.

    It is a `TransientError` because the events are valid: workers keep them and retry until
    another model is active.
    """


def find_unknown_features(model: Model) -> list[str]:
    """Return the sorted names in `model` for which this release would compute no value."""
    scaled_names = {scale.signal for scale in model.scales} - FIXED_FEATURES
    metapaths = {*model.paths, *model.pra.signals, *scaled_names}
    unknown_names = {name for name in metapaths if not _METAPATH.fullmatch(name)}
    # Only the metapaths in `model.paths` are computed as inputs of the network.
    unknown_names |= set(model.network.signals) - FIXED_FEATURES - set(model.paths)
    unknown_names |= set(model.relation_weights) - RESTART_WALK_RELATIONS
    return sorted(unknown_names)


def validate_feature_names(model: Model) -> None:
    if unknown_names := find_unknown_features(model):
        raise UnknownFeatureError(
            f"Model {model.version} names features that this release does not compute: "
            f"{', '.join(map(repr, unknown_names))}. Run `paperwake train` to replace it, or run "
            "the release that fitted it."
        )
