"""Routes that a signed token authenticates: rating, unsubscribing and the private Atom feed.

An email may be forwarded, so the pages that it links to show nothing that the email did not.
"""

from datetime import UTC, datetime

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from paperwake.portal.dependencies import PortalContext, PortalDependency
from paperwake.portal.feedback import RATING_LABELS, record_actions
from paperwake.portal.forms import read_form
from paperwake.proto.v1.ranker_pb2 import GetFeedsRequest
from paperwake.shared.recommender.ranking.recommendation import Recommendation

ATOM_ENTRY_COUNT = 50
_INVALID_XML_CHARACTERS = {0xFFFE: None, 0xFFFF: None}  # XML cannot represent them, even escaped

router = APIRouter()


@router.get("/rate/{token}")
async def show_rating_form(
    portal: PortalDependency, token: str, paper: int = 0, rating: int = 0
) -> Response:
    _, papers = await _load_emailed_papers(portal, token)
    return portal.render_page("rate", picks=papers, chosen={paper: rating})


@router.post("/rate/{token}")
async def save_ratings(portal: PortalDependency, token: str, request: Request) -> Response:
    (key, papers) = await _load_emailed_papers(portal, token)
    form = await read_form(request)
    ratings = {paper.work: form.text(f"p{paper.work}") for paper in papers}
    ratings = {
        work: rating for work, rating in ratings.items() if rating in map(str, RATING_LABELS)
    }
    await record_actions(portal.redis, key, ratings)
    count_phrase = f"{len(ratings)} rating{'s are' if len(ratings) != 1 else ' is'}"
    return portal.render_notice(
        "Thank you", f"{count_phrase} saved, and your feed has already changed."
    )


@router.get("/unsubscribe/{token}")
async def show_unsubscribe_form(portal: PortalDependency, token: str) -> Response:
    consent = await portal.subscribers.consents.get_or_default(
        await _get_address_key(portal, token)
    )
    is_unsubscribed = consent.unsubscribed and not consent.resumed_subscribers
    return portal.render_page("unsubscribe", left=is_unsubscribed)


@router.post("/unsubscribe/{token}")
async def unsubscribe_address(portal: PortalDependency, token: str) -> Response:
    """Also the RFC 8058 one-click URL. Only a session from an emailed link can undo it."""
    await portal.accounts.unsubscribe_address(await _get_address_key(portal, token))
    return portal.render_page("unsubscribe", left=True)


@router.get("/atom/{token}")
async def get_atom_feed(portal: PortalDependency, token: str) -> Response:
    subscriber, _ = await portal.authenticate_token("atom", token)
    xml = portal.templates.get_template("atom.xml").render(
        picks=await portal.get_recommendations(subscriber, GetFeedsRequest(limit=ATOM_ENTRY_COUNT)),
        portal=portal.url_signer.base_url,
        url=portal.url_signer.create_url("atom", subscriber),
        key=subscriber.key,
        now=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
    )
    return Response(xml.translate(_INVALID_XML_CHARACTERS), media_type="application/atom+xml")


async def _load_emailed_papers(
    portal: PortalContext, token: str
) -> tuple[int, list[Recommendation]]:
    subscriber, email_id_prefix = await portal.authenticate_token("rate", token)
    key = subscriber.key
    # An email that was just sent may not be in the delivery log yet.
    unsent_email = (await portal.outbox.get_states([key]))[key].unsent_email
    sent_emails = (await portal.outbox.get_delivery_log(key)).sent_emails
    for email in *filter(None, [unsent_email]), *sent_emails:
        if email.id.startswith(email_id_prefix):
            return key, await portal.load_papers(email.works, subscriber.source)
    raise HTTPException(404)


async def _get_address_key(portal: PortalContext, token: str) -> int:
    """The token contains the address key, so it outlives the subscription."""
    if (claims := portal.url_signer.decode_token("unsubscribe", token)) and claims.payload:
        return int(claims.payload)
    subscriber, _ = await portal.authenticate_token("unsubscribe", token)
    return subscriber.address_key
