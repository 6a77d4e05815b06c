"""The concept tree, and the rules about topics, authors, venues, keywords, languages and types."""

from collections.abc import Callable

from fastapi import APIRouter, Request, Response

from paperwake.portal.dependencies import (
    PortalContext,
    PortalDependency,
    SessionUser,
    redirect_see_other,
)
from paperwake.portal.onboarding import MAX_DISPLAYED_HOMONYMS
from paperwake.portal.sunburst import build_concept_tree
from paperwake.proto.v1.catalogue_pb2 import Preferences, Subscriber
from paperwake.proto.v1.profiler_pb2 import SearchRequest
from paperwake.proto.v1.signals_pb2 import WorkFilter
from paperwake.shared.errors import UserError
from paperwake.shared.hashed_keys import compute_person_key
from paperwake.shared.records.facets import (
    MAX_PHRASE_WORDS,
    get_author_facets,
    get_keyword_facet,
    get_name_facet,
    get_venue_facet,
)
from paperwake.shared.repositories.author_lookup import ResolvedAuthor

MAX_RULES = 500
MAX_TOPIC_PREFERENCES = 50
MAX_NAME_VARIANTS = 20
SAMPLE_PAPERS_PER_HOMONYM = 2
LANGUAGE_LABELS = {
    "en": "English",
    "zh": "Chinese",
    "es": "Spanish",
    "pt": "Portuguese",
    "de": "German",
    "fr": "French",
    "ru": "Russian",
    "ja": "Japanese",
    "ko": "Korean",
    "it": "Italian",
    "nl": "Dutch",
    "pl": "Polish",
    "tr": "Turkish",
    "ar": "Arabic",
    "fa": "Persian",
    "id": "Indonesian",
}
WORK_TYPE_LABELS = {
    "article": "Articles",
    "preprint": "Preprints",
    "conference-paper": "Conference papers",
    "review": "Reviews",
    "chapter": "Chapters",
    "book": "Books",
    "thesis": "Theses",
    "report": "Reports",
    "dataset": "Datasets",
}

router = APIRouter()


@router.get("/profile")
async def show_profile(portal: PortalDependency, request: Request) -> Response:
    user = await portal.get_session_user(request)
    profile_summary = await portal.profiler_client.get_profile_summary(user.key)
    return portal.render_page(
        "profile",
        user,
        tree=build_concept_tree(profile_summary.concepts),
        interests=user.subscriber.tastes.interests or profile_summary.interests,
        tastes=user.subscriber.tastes,
        languages=LANGUAGE_LABELS,
        types=WORK_TYPE_LABELS,
    )


@router.post("/profile/topics")
async def update_topic(portal: PortalDependency, request: Request) -> Response:
    user, form = await portal.read_verified_form(request)
    label = form.text("label")
    action = form.get_choice("action", ("boost", "mute", "reset"))
    topic = (await portal.profiler_client.get_profile_summary(user.key, label)).topic
    if action != "reset" and not topic.label:
        raise UserError("The topics have just been renewed; please choose again.")
    topic.muted = action == "mute"

    def set_topics(subscriber: Subscriber) -> None:
        topics = [
            stored_topic for stored_topic in subscriber.tastes.topics if stored_topic.label != label
        ]
        if action != "reset":
            topics.append(topic)
        _replace_preferences(subscriber, Preferences(topics=topics), "topics")
        _check_limit(MAX_TOPIC_PREFERENCES, len(subscriber.tastes.topics), "topics")

    return await _update_and_redirect(portal, user, "topics", set_topics)


@router.post("/profile/rules")
async def update_rule(portal: PortalDependency, request: Request) -> Response:
    user, form = await portal.read_verified_form(request)
    kind = form.get_choice("kind", ("author", "venue", "keyword"))
    name = form.text("name")
    action = form.get_choice("action", ("follow", "mute", "reset"))
    source = user.subscriber.source
    rule = Preferences.Rule(kind=kind, name=name, muted=action == "mute")
    if kind == "author" and action != "reset":
        (match,) = await portal.author_lookup.find_authors(source, [form.text("id") or name])
        if len(match.authors) > 1:
            homonyms = [
                (
                    author,
                    await portal.load_papers(
                        author.person.works[-SAMPLE_PAPERS_PER_HOMONYM:], source
                    ),
                )
                for author in match.authors[:MAX_DISPLAYED_HOMONYMS]
            ]
            return portal.render_page("namesakes", user, people=homonyms, name=name, action=action)
        rule.name = (match.unique_author and match.unique_author.name) or name
        rule.facets.extend(
            _compute_author_facets(match.unique_author)
            if match.unique_author
            else [get_name_facet(name)]
        )
    elif action != "reset":
        rule.facets.append(get_venue_facet(name) if kind == "venue" else get_keyword_facet(name))
    if action != "reset" and not any(rule.facets):
        raise UserError(f"Please give a name, or one to {MAX_PHRASE_WORDS} words of some meaning.")
    if action != "reset" and kind == "venue":
        venue_filter = WorkFilter(facet_clauses=[WorkFilter.FacetClause(facets=rule.facets)])
        if not (
            await portal.profiler_client.search_works(SearchRequest(filter=venue_filter, limit=1))
        ).works:
            raise UserError(f"No paper is in “{name}”; write it as a paper's byline has it.")
    rule_id = str(min(rule.facets, default=form.text("mark")))

    def set_rules(subscriber: Subscriber) -> None:
        rules = [
            stored_rule
            for stored_rule in subscriber.tastes.rules
            if str(min(stored_rule.facets)) != rule_id
        ]
        if action != "reset":
            rules.append(rule)
        _replace_preferences(subscriber, Preferences(rules=rules), "rules")
        _check_limit(MAX_RULES, len(subscriber.tastes.rules), "follows and mutes")

    return await _update_and_redirect(portal, user, "rules", set_rules)


@router.post("/profile/kinds")
async def update_languages_and_types(portal: PortalDependency, request: Request) -> Response:
    user, form = await portal.read_verified_form(request)
    preferences = Preferences(
        languages=[
            language for language in LANGUAGE_LABELS if language in form.get_values("language")
        ],
        types=[work_type for work_type in WORK_TYPE_LABELS if work_type in form.get_values("type")],
    )
    return await _update_and_redirect(
        portal,
        user,
        "kinds",
        lambda subscriber: _replace_preferences(subscriber, preferences, "languages", "types"),
    )


@router.post("/profile/names")
async def update_name_variants(portal: PortalDependency, request: Request) -> Response:
    user, form = await portal.read_verified_form(request)
    names = list(dict.fromkeys(filter(None, map(str.strip, form.text("names").split(";")))))
    _check_limit(MAX_NAME_VARIANTS, len(names), "spellings")

    def set_names(subscriber: Subscriber) -> None:
        previous_names = dict.fromkeys([*subscriber.removed_spellings, *subscriber.spellings])
        removed_names = [name for name in previous_names if name not in names]
        subscriber.removed_spellings[:] = removed_names[-MAX_RULES:]
        subscriber.spellings[:] = names

    return await _update_and_redirect(portal, user, "names", set_names)


async def _update_and_redirect(
    portal: PortalContext, user: SessionUser, section: str, edit: Callable[[Subscriber], object]
) -> Response:
    await portal.subscribers.update_settings(user.key, edit)
    return redirect_see_other(f"/profile#{section}")


def _compute_author_facets(author: ResolvedAuthor) -> set[int]:
    person_keys = (
        compute_person_key(identifier.source, identifier.id)
        for identifier in author.person.identifiers
    )
    return set(get_author_facets(person_keys))


def _replace_preferences(
    subscriber: Subscriber, preferences: Preferences, *field_names: str
) -> None:
    for name in field_names:
        del getattr(subscriber.tastes, name)[:]
    subscriber.tastes.MergeFrom(preferences)


def _check_limit(limit: int, count: int, item_name: str) -> None:
    if count > limit:
        raise UserError(f"You can have at most {limit} {item_name}.")
