"""A synthetic catalogue: twelve small research groups that publish and cite each other.

It is assembled from stock phrases. Its authors are named after trees and birds, and none is real.
"""

import json
import random
from dataclasses import dataclass
from datetime import date, timedelta
from importlib.resources import files
from typing import Any

PaperDict = dict[str, Any]

RESEARCH_GROUP_SIZE = 6
LAB_SIZE = 3
CROSS_LAB_PROBABILITY = 0.08
# How many of the latest papers can be cited, and how many of them are.
TOPIC_CITATION_WINDOW = 14
TOPIC_CITATION_COUNT = 4
FIELD_CITATION_WINDOW = 120
FIELD_CITATION_COUNT = 1
MAX_TITLE_ATTEMPTS = 20
_GIVEN_NAMES = ["Ash", "Birch", "Cedar", "Elm", "Hazel", "Juniper"]
_FAMILY_NAMES = [
    "Avocet",
    "Bittern",
    "Curlew",
    "Dunlin",
    "Egret",
    "Fulmar",
    "Godwit",
    "Heron",
    "Ibis",
    "Jacana",
    "Kestrel",
    "Lapwing",
]
_TITLE_TEMPLATES = [
    "{subject} in {setting}: evidence from {method}",
    "What {method} can tell us about {subject} in {setting}",
    "Linking {subject} to {other} in {setting}",
    "Revisiting {subject} with {method}",
    "Predicting {subject} from {other} with {method}",
    "{method} for the study of {other} and {subject}",
]
_ABSTRACT_TEMPLATE = (
    "Little is known about {subject} in {setting}. We use {method} to relate it to {other}, "
    "and compare the result with {check}. (Synthetic text.)"
)


@dataclass(frozen=True)
class ResearchGroup:
    venue: str
    phrases: dict[str, list[str]]
    members: list[dict[str, str]]


def _load_research_groups() -> list[ResearchGroup]:
    topics_json = files(__package__).joinpath("topics.json").read_text(encoding="utf-8")
    fields = json.loads(topics_json)["fields"]
    topics = [(field["venue"], topic) for field in fields for topic in field["topics"]]
    groups = []
    for group_index, (venue, topic) in enumerate(topics):
        members = []
        for member_index in range(RESEARCH_GROUP_SIZE):
            # A stride coprime to the number of family names gives each member a different one.
            family_name = _FAMILY_NAMES[(group_index + 5 * member_index) % len(_FAMILY_NAMES)]
            name = f"{_GIVEN_NAMES[member_index]} {family_name}"
            members.append({"id": name.lower().replace(" ", "-"), "name": name})
        groups.append(ResearchGroup(venue, topic, members))
    return groups


def generate_demo_catalogue(
    size: int, last_day: date, days: int = 4 * 365, seed: int = 0
) -> list[PaperDict]:
    """Return `size` papers, oldest first, spread over the `days` days up to `last_day`.

    Groups publish in round-robin order, and mostly cite recent papers on their own topic.
    """
    rng = random.Random(seed)
    groups = _load_research_groups()
    papers: list[PaperDict] = []
    titles: set[str] = set()
    for paper_index in range(size):
        group = groups[paper_index % len(groups)]
        same_topic = papers[paper_index % len(groups) :: len(groups)][-TOPIC_CITATION_WINDOW:]
        same_field = [
            paper for paper in papers[-FIELD_CITATION_WINDOW:] if paper["venue"] == group.venue
        ]
        cited_papers = rng.sample(same_topic, min(TOPIC_CITATION_COUNT, len(same_topic)))
        cited_papers += rng.sample(same_field, min(FIELD_CITATION_COUNT, len(same_field)))
        # A group's two labs rarely collaborate, so some relevant papers are not by co-authors.
        if rng.random() < CROSS_LAB_PROBABILITY:
            author_pool = group.members
        else:
            author_pool = rng.choice([group.members[:LAB_SIZE], group.members[LAB_SIZE:]])
        # The fallback, if no attempt has a unique title.
        text_fields = _generate_text_fields(group, rng)
        for _ in range(MAX_TITLE_ATTEMPTS):
            candidate = _generate_text_fields(group, rng)
            if candidate["title"] not in titles:
                text_fields = candidate
                break
        titles.add(text_fields["title"])
        papers.append(
            {
                "id": f"synthetic-{paper_index + 1:04}",
                **text_fields,
                "published": str(last_day - timedelta(days * (size - 1 - paper_index) // size)),
                "authors": rng.sample(author_pool, rng.randint(1, 2)),
                "venue": group.venue,
                "references": sorted({paper["id"] for paper in cited_papers}),
            }
        )
    return papers


def generate_demo_authors() -> list[dict[str, str]]:
    return [member for group in _load_research_groups() for member in group.members]


def _generate_text_fields(group: ResearchGroup, rng: random.Random) -> PaperDict:
    subject, other_subject = rng.sample(group.phrases["subjects"], 2)
    method, other_method = rng.sample(group.phrases["methods"], 2)
    placeholders = {
        "subject": subject,
        "other": other_subject,
        "method": method,
        "check": other_method,
        "setting": rng.choice(group.phrases["settings"]),
    }
    title = rng.choice(_TITLE_TEMPLATES).format(**placeholders)
    return {
        "title": title[0].upper() + title[1:],
        "abstract": _ABSTRACT_TEMPLATE.format(**placeholders),
        "keywords": [subject, method],
    }
