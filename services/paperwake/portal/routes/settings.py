"""Email settings, delivery status, data export and account deletion."""

import time

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from paperwake.portal.dependencies import SESSION_COOKIE_NAME, PortalDependency, redirect_see_other
from paperwake.portal.export import build_attachment_headers, export_user_data
from paperwake.portal.forms import TIME_ZONES
from paperwake.proto.v1.catalogue_pb2 import Cadence, Subscriber
from paperwake.shared.email.delivery_status import describe_delivery
from paperwake.shared.errors import UserError
from paperwake.shared.repositories.subscribers import generate_salt, is_active_subscriber

CADENCE_LABELS = {
    "CADENCE_INSTANT": "As papers arrive, at most hourly",
    "CADENCE_DAILY": "Daily",
    "CADENCE_WEEKLY": "Weekly, on Mondays",
}
THRESHOLD_OFFSET_LABELS = {
    "-1": "More papers",
    "0": "Balanced",
    "1": "Fewer papers",
    "2": "Only the very best",
}
PAUSE_DURATION_LABELS = {
    "7": "For a week",
    "30": "For a month",
    "90": "For three months",
    "inf": "Until I resume",
}
HOUR_LABELS = {str(hour): f"{hour:02}:00" for hour in range(24)}
MAX_PAPERS_CHOICES = (3, 5, 10, 20, 30)  # offered together with PAPERWAKE_MAIL_SIZE
_SECONDS_PER_DAY = 86_400

router = APIRouter()


@router.get("/settings")
async def show_settings(
    portal: PortalDependency, request: Request, saved: bool = False
) -> Response:
    user = await portal.get_session_user(request)
    subscriber = user.subscriber
    now = time.time()
    outbox_state = (await portal.outbox.get_states([user.key]))[user.key]
    delivery_log = await portal.outbox.get_delivery_log(user.key)
    email_settings = subscriber.mail
    return portal.render_page(
        "settings",
        user,
        saved=saved,
        subscriptions=await portal.list_subscriptions(user),
        delivery=describe_delivery(
            subscriber, outbox_state, delivery_log, now, portal.settings.mail_hour
        ),
        active=is_active_subscriber(subscriber),
        paused=email_settings.paused_until > now,
        pauses=PAUSE_DURATION_LABELS,
        atom=portal.url_signer.create_url("atom", subscriber),
        menus=[
            ("cadence", "How often", CADENCE_LABELS, Cadence.Name(subscriber.cadence)),
            (
                "hour",
                "At",
                HOUR_LABELS,
                str(
                    email_settings.hour
                    if email_settings.HasField("hour")
                    else portal.settings.mail_hour
                ),
            ),
            (
                "zone",
                "Time zone",
                {zone: zone for zone in TIME_ZONES},
                email_settings.time_zone or "UTC",
            ),
            (
                "cap",
                "At most",
                _get_max_papers_labels(portal.settings.mail_size),
                str(email_settings.cap or portal.settings.mail_size),
            ),
            ("choosiness", "How choosy", THRESHOLD_OFFSET_LABELS, str(email_settings.choosiness)),
        ],
    )


@router.post("/settings")
async def save_settings(portal: PortalDependency, request: Request) -> Response:
    user, form = await portal.read_verified_form(request)

    def apply_form(subscriber: Subscriber) -> None:
        email_settings = subscriber.mail
        subscriber.cadence = Cadence.Value(form.get_choice("cadence", CADENCE_LABELS))
        email_settings.time_zone = form.get_choice("zone", TIME_ZONES)
        email_settings.hour = int(form.get_choice("hour", HOUR_LABELS))
        email_settings.cap = int(
            form.get_choice("cap", _get_max_papers_labels(portal.settings.mail_size))
        )
        email_settings.choosiness = int(form.get_choice("choosiness", THRESHOLD_OFFSET_LABELS))
        subscriber.tastes.ignores_citations = not form.text("citations")

    await portal.subscribers.update_settings(user.key, apply_form)
    return redirect_see_other("/settings?saved=true")


@router.post("/settings/alerts")
async def update_alert_status(portal: PortalDependency, request: Request) -> Response:
    user, form = await portal.read_verified_form(request)
    action = form.get_choice("action", ("pause", "resume", "stop", "new-atom"))
    subscriber = user.subscriber
    if action == "pause":
        pause_days = float(form.get_choice("days", PAUSE_DURATION_LABELS))
        paused_until = time.time() + pause_days * _SECONDS_PER_DAY
        await portal.subscribers.update_settings(
            user.key, lambda stored: setattr(stored.mail, "paused_until", paused_until)
        )
    elif action == "new-atom":
        await portal.subscribers.update_settings(
            user.key, lambda stored: setattr(stored, "feed_salt", generate_salt())
        )
    elif action == "stop" and user.owns_address:
        await portal.accounts.unsubscribe_address(subscriber.address_key)
    elif action == "stop":
        await portal.accounts.unsubscribe_subscriber(subscriber)
    elif not await portal.accounts.resume_subscription(subscriber, user.owns_address):
        return portal.render_page("resume", user, status=403)
    return redirect_see_other("/settings")


@router.get("/export")
async def export_data(portal: PortalDependency, request: Request) -> Response:
    user = await portal.get_session_user(request)
    user_data = await export_user_data(portal, user.subscriber)
    user_data["other_subscriptions"] = [
        await export_user_data(portal, subscriber)
        for subscriber in await portal.list_subscriptions(user)
        if subscriber.key != user.key
    ]
    return JSONResponse(user_data, headers=build_attachment_headers("my-data.json"))


@router.post("/delete")
async def delete_account(portal: PortalDependency, request: Request) -> Response:
    user, form = await portal.read_verified_form(request)
    if not form.text("sure"):
        raise UserError("Please tick the box to say that you are sure.")
    if user.owns_address:
        await portal.accounts.delete_address(user.subscriber.address_key)
        text = "Everything that you told us is gone."
    else:
        await portal.accounts.delete_subscription(user.subscriber)
        text = "Everything that you told us in this account is gone."
    response = portal.render_notice("Your account is deleted", text)
    response.delete_cookie(SESSION_COOKIE_NAME)
    return response


def _get_max_papers_labels(default_max_papers: int) -> dict[str, str]:
    choices = sorted({*MAX_PAPERS_CHOICES, default_max_papers})
    return {str(max_papers): f"{max_papers} papers" for max_papers in choices}
