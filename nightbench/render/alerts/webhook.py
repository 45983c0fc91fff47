"""Posts a message in Slack's format. The address is a secret, so no error repeats it."""

import html
import os
import re
from http import HTTPStatus
from urllib.parse import urlsplit

from nightbench.errors import InputError, NightbenchError
from nightbench.redaction import redact

URL_VARIABLE = "NIGHTBENCH_WEBHOOK_URL"
MAX_MESSAGE_CHARACTERS = 2000
"""Discord's limit, the lowest among the services that take Slack's format."""
_LINKS_AT_THE_END = re.compile(r"(\n[A-Z]\w+: https?://\S{1,300}){0,3}\Z")
_MASS_MENTION = re.compile(r"@(?=everyone|here|channel|all\b)")
_DISCORD = re.compile(r"^https://(\w+\.)?discord(app)?\.com/api/webhooks/\d+/[\w-]+(?=\?|$)")
_FAULTS_OF_THE_MESSAGE = {
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
}


class WebhookError(NightbenchError):
    """The webhook takes no messages at the moment."""


class MessageRefusedError(WebhookError):
    """The webhook refused this message, and may take others."""


def webhook_url() -> str | None:
    url = os.environ.get(URL_VARIABLE, "").strip()
    if url and not _is_web_address(url):
        raise InputError(
            f"{URL_VARIABLE} does not hold a web address",
            remedy="Set it to the webhook's whole address, starting with https://, or unset it.",
        )
    # Discord takes Slack's format only under this ending.
    return _DISCORD.sub(r"\g<0>/slack", url) or None


def post(url: str, text: str, timeout_s: float) -> None:
    import requests  # Slow to import, and most commands post nothing.

    try:
        # A redirect would be followed by a GET, which succeeds and delivers nothing.
        with requests.post(
            url, json=_payload(text), timeout=timeout_s, allow_redirects=False, stream=True
        ) as response:
            status = response.status_code
    except requests.Timeout:
        raise WebhookError(f"the webhook did not answer within {timeout_s:g} s") from None
    except requests.exceptions.SSLError:
        raise WebhookError("no secure connection to the webhook could be made") from None
    except (OSError, ValueError):
        raise WebhookError("the webhook could not be reached") from None
    if status in _FAULTS_OF_THE_MESSAGE:
        raise MessageRefusedError(f"the webhook refused a message with status {status}")
    if not 200 <= status < 300:
        raise WebhookError(f"the webhook answered with status {status}")


def _payload(text: str) -> dict[str, str | bool]:
    # Slack reads <...> as a link or a mention even where formatting is switched off, and other
    # services ring everyone for a bare @everyone.
    text = html.escape(_MASS_MENTION.sub("@\u200b", redact(text)), quote=False)
    return {"text": _within_limit(text), "mrkdwn": False, "unfurl_links": False}


def _within_limit(text: str) -> str:
    """Cut before the links, and count as the strictest do: escaped, and in UTF-16."""
    if _length(text) <= MAX_MESSAGE_CHARACTERS:
        return text
    links = _LINKS_AT_THE_END.search(text[-MAX_MESSAGE_CHARACTERS:])
    ending = "…" + (links[0] if links else "")
    kept = _utf16(text)[: 2 * (MAX_MESSAGE_CHARACTERS - _length(ending))]
    return re.sub(r"&\w*$", "", kept.decode("utf-16-le", "ignore")) + ending


def _length(text: str) -> int:
    return len(_utf16(text)) // 2


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-le", "replace")


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
