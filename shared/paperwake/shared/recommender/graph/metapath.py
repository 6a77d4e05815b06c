"""Metapaths, their text format, and their human-readable descriptions.

A metapath starts at one of a user's seed sets and lists the relations to traverse; `~` inverts one.
"cited ~cites author ~author" leads from the papers that the user cited, to the papers that cite
those, to their authors, to those authors' papers.
"""

from collections.abc import Iterable
from dataclasses import dataclass

# "has:gene" leads from a paper to its genes; "tag" to its tags of any type except venue.
ENTITY_RELATION_PREFIX = "has:"
YEAR_SEED_SET = "year"  # all recent papers; identical for every user
TIME_DECAY_STEP = "recent"  # not a relation: applies time decay to each paper


@dataclass(frozen=True)
class MetaPath:
    seed_set: str
    steps: tuple[str, ...]
    # Divide by the square root of the degree at both ends of each edge (cosine), instead of by the
    # source's degree (random walk).
    is_symmetric: bool = False
    # Take the maximum over the last step's nodes (such as a paper's authors), not the sum.
    is_max_pooled: bool = False

    @classmethod
    def from_string(cls, text: str) -> MetaPath:
        path_text, _, options = text.partition(" | ")
        seed_set, *steps = path_text.split()
        return cls(seed_set, tuple(steps), "even" in options, "peak" in options)

    def __str__(self) -> str:
        options = " ".join(["even"] * self.is_symmetric + ["peak"] * self.is_max_pooled)
        return " ".join([self.seed_set, *self.steps]) + (f" | {options}" if options else "")


def invert_step(step: str) -> str:
    if step == TIME_DECAY_STEP:
        return step
    return step[1:] if step.startswith("~") else f"~{step}"


def get_entity_types(metapaths: Iterable[MetaPath]) -> set[str]:
    return {
        step.partition(ENTITY_RELATION_PREFIX)[2]
        for metapath in metapaths
        for step in metapath.steps
        if ENTITY_RELATION_PREFIX in step
    }


_SEED_SET_DESCRIPTIONS = {
    "wrote": "your papers",
    "wrote_lately": "your latest papers",
    "cited": "papers you read",
    "cited_lately": "papers you read lately",
    "cited_new": "new papers you read lately",
    "year": "this year's papers",
}
_STEP_TEMPLATES = {
    "cites": "papers cited by {}",
    "~cites": "papers that cite {}",
    "author": "the authors of {}",
    "~author": "papers by {}",
    "saver": "people who saved {}",
    "~saver": "papers saved by {}",
    "related": "those related to the {}",
}
# Pairs of steps that have a simpler description than their composition.
_STEP_PAIR_TEMPLATES: dict[tuple[str, ...], str] = {
    ("cites", "~cites"): "papers that share references with {}",
    ("~cites", "cites"): "papers cited together with {}",
    ("saver", "~saver"): "papers saved together with {}",
    ("word", "~word"): "papers that share title words with {}",
    ("tag", "~tag"): "papers that share tags with {}",
}


def describe_metapath(metapath: MetaPath) -> str:
    description = _SEED_SET_DESCRIPTIONS[metapath.seed_set]
    steps = metapath.steps
    while steps:
        step = steps[0]
        consumed_count = 1
        if steps[:2] in _STEP_PAIR_TEMPLATES:
            description = _STEP_PAIR_TEMPLATES[steps[:2]].format(description)
            consumed_count = 2
        elif step == TIME_DECAY_STEP:
            description = f"recent {description}"
        elif step.startswith(ENTITY_RELATION_PREFIX):
            entity_type = step.removeprefix(ENTITY_RELATION_PREFIX).replace("_", " ")
            description = f"{entity_type} tags of {description}"
        else:
            description = _STEP_TEMPLATES.get(step, "papers with {}").format(description)
        steps = steps[consumed_count:]
    qualifiers = []
    if metapath.is_symmetric:
        qualifiers.append("as a cosine")
    if metapath.is_max_pooled:
        qualifiers.append("by the nearest author")
    return description + (f" ({', '.join(qualifiers)})" if qualifiers else "")
