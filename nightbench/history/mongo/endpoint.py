"""Parses MongoDB addresses: a connection string, or ``mongodb://HOST:DATABASE:COLLECTION``.

Importing this module does not import pymongo, which is slow to load.
"""

import os
import re
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, unquote, unquote_plus

from nightbench.errors import InputError
from nightbench.redaction import MASK, redact
from nightbench.settings.tables import URI_VARIABLE, MongoSettings

_NAME = r"[^:/?,=&@\]]+"
_ADDRESS = re.compile(
    rf"(?P<scheme>mongodb(?:\+srv)?://)(?P<rest>.+?)(?::(?P<database>{_NAME}):(?P<collection>{_NAME}))?"
)
_SECRET_OPTION = re.compile(r"[?&;]\w*(?:password|properties)=([^&;]+)", re.IGNORECASE)
_NEEDS_CREDENTIALS = " (with credentials or options)"
_FORMS = "Write mongodb://USER:PASSWORD@HOST:PORT/DATABASE, or mongodb://HOST:DATABASE:COLLECTION."


@dataclass(frozen=True)
class Endpoint:
    uri: str = field(repr=False)
    hosts: str
    database: str
    collection: str
    password: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.hosts}/{self.database}.{self.collection}"

    @property
    def destination(self) -> str:
        """The name under which the outbox queues documents for this endpoint. It has no secret."""
        is_plain = self.uri.rstrip("/") == f"mongodb://{self.hosts}"
        return str(self) if is_plain else f"{self}{_NEEDS_CREDENTIALS}"

    def hide_password(self, text: str) -> str:
        """Mask the password, and any that an option holds, such as that of a client certificate."""
        options = _SECRET_OPTION.findall(self.uri)
        options += map(unquote_plus, list(options))
        properties = [pair.partition(":")[2] for option in options for pair in option.split(",")]
        for spelling in filter(
            None, [quote(self.password, safe=""), self.password, *options, *properties]
        ):
            text = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", MASK, text)
        return redact(text)


def parse_endpoint(text: str, name: str) -> Endpoint:
    """Parse an address. An error shows ``name``, where the text came from, and never the text."""
    parts = _ADDRESS.fullmatch(text.strip())
    for credentials, place in _credential_splits(parts["rest"]) if parts else []:
        user, colon, password = map(unquote, credentials.partition(":"))
        if parts and (parsed := _parse(place)):
            login = f"{quote(user, safe='')}{colon}{quote(password, safe='')}@" if user else ""
            location, mark, query = place.partition("?")
            hosts, database = location.partition("/")[0], parsed["database"] or ""
            return Endpoint(
                uri=f"{parts['scheme']}{login}{hosts}/{quote(database)}{mark}{query}",
                hosts=hosts,
                database=parts["database"] or database or "nightbench",
                collection=parts["collection"] or parsed["collection"] or "results",
                password=password,
            )
    raise InputError(f"{name} is no MongoDB address", remedy=_FORMS)


def configured_endpoint(settings: MongoSettings) -> Endpoint | None:
    """Return the endpoint in the environment and the settings, or None when export is off."""
    text = os.environ.get(URI_VARIABLE, "").strip()
    if not text or settings.enabled is False:
        return None
    endpoint = parse_endpoint(text, URI_VARIABLE)
    return replace(
        endpoint,
        database=settings.database or endpoint.database,
        collection=settings.collection or endpoint.collection,
    )


def endpoint_of(destination: str, configured: Endpoint | None) -> Endpoint | None:
    """Return the endpoint of a destination in the outbox, or None if it lacks credentials.

    Credentials are never stored, and the configured ones go to their own hosts only.
    """
    hosts, _, namespace = destination.removesuffix(_NEEDS_CREDENTIALS).partition("/")
    database, _, collection = namespace.partition(".")
    if configured and configured.hosts == hosts:
        return replace(configured, database=database, collection=collection)
    if destination.endswith(_NEEDS_CREDENTIALS):
        return None
    return Endpoint(f"mongodb://{hosts}", hosts, database, collection)


def why_off(settings: MongoSettings) -> str:
    if settings.enabled is False:
        return "Export to MongoDB is off: the settings switch it off."
    return f"Export to MongoDB is off: {URI_VARIABLE} is not set."


def _credential_splits(address: str) -> list[tuple[str, str]]:
    """List each way to split an address into credentials and the rest, the driver's own first.

    People paste passwords with @, : and / as they are, which the driver refuses.
    """
    marks = [at for at, character in enumerate(address) if character == "@"]
    return [("", address), *((address[:at], address[at + 1 :]) for at in marks)]


def _parse(place: str) -> dict[str, Any] | None:
    """Parse an address without credentials as the driver does. Return None if it is invalid."""
    from pymongo.errors import PyMongoError  # pymongo is slow to import.
    from pymongo.uri_parser import parse_uri, split_options

    location, _, query = place.partition("?")
    if re.search(r"[@\s]", location):
        return None
    try:
        if query:  # Their values are judged on connecting, where a message can name them.
            split_options(query, validate=False, normalize=False)
        # With mongodb+srv the driver would look the hosts up.
        return parse_uri(f"mongodb://{location}")
    except (PyMongoError, ValueError):
        return None
