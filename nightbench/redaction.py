"""Masks secrets before text is logged, shown or stored.

The secrets are the values of environment variables, a benchmark's ``env`` table included, unless
they are known to be harmless. Passwords in URLs, private keys and the tokens of well-known services
are recognised by their form, wherever they come from.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Self
from urllib.parse import quote, unquote

MASK = "***"

_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s]+(?=@)")
_SECRET_OPTION = re.compile(
    r"([?&;]\w{0,40}(?:password|secret|_token|api_?key)=|AWS_SESSION_TOKEN(?::|%3A))([^&;,\s'\"]+)",
    re.IGNORECASE,
)
# A variable holds one URL alone, so there even a password with a slash or a space can be found.
_PASSWORD_IN_VARIABLE = re.compile(r"://[^/:]*:(.+)@")
_KNOWN_FORM = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\s|]|\\[nr]|[\w+/=]{16,})*(?:[\w+/=\\\s]{1,20}(?=-))?"
    r"|\b(?:gh[pousr]_|github_pat_|glpat-|hf_|sk-|xox[abps]-|pypi-|AKIA|AIza)"
    r"(?=[\w-]{0,60}[A-Z])(?=[\w-]{0,60}\d)[\w-]{16,}"
    r"|(?<=\bBearer )[\w.+/=-]{16,}"
)

# These are matched against a variable's name, in capitals and with "_" between its words.
_CREDENTIAL_NAME = re.compile(
    r"PASSW|PASSPHRASE|SECRET|TOKEN(?![A-Z])|WEBHOOK|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY"
    r"|(^|_)(PAT|PW|JWT|CREDS?|COOKIE|AUTH|AUTHORIZATION)(_|$)|(?<!BY)PASS(_|$)|.PWD$"
)
_KEY_NAME = re.compile(r"KEY(_\d+)?$|(^|_)(SALT|PIN|SEED_PHRASE|MNEMONIC)$")
_SETTING_NAME = re.compile(  # It describes a secret, and holds none.
    r"_(FILE|PATH|DIR|SOCK|COUNT|LENGTH|SIZE|LIMIT|TYPE|METHOD|MODE|BACKEND|TIMEOUT|ENABLED|USER"
    r"|USERNAME)$|(CACHE|PUBLIC|SORT|PARTITION|PRIMARY)_KEY$|^OLDPWD$|ASKPASS$|^GIT_CONFIG_KEY_"
)
_HARMLESS_NAME = re.compile(
    r"^(LC|XDG|PYTHON|PYTEST|CONDA|SLURMD?|RUNNER|BASH_FUNC|NIGHTBENCH_PARAMETER)(_|$)"
    r"|^(LANG|LANGUAGE|TZ|TERM|SHELL|LOGNAME|LS_COLORS|PS\d|VIRTUAL_ENV(_PROMPT)?)$"
    r"|^GITHUB_(ACTOR|JOB|REPOSITORY|REPOSITORY_OWNER|WORKFLOW)$"
    r"|(PATH|HOSTNAME|VERSION|TESTBED)$|CACHE_KEY$|RUN_ID$"
    r"|(^|_)(HOME|DIR|USER|HOST|NAME|MODEL|SHA1?|COMMIT|REVISION|REF|BRANCH|TAG|MESSAGE|TITLE)$"
)

# Masking a value such as "1" or "true" would garble every message.
_SHORTEST_SECRET = 6
_SHORTEST_PART = 8
_NUMBER_OR_SWITCH = re.compile(r"[\d.]*|true|false|none|null|auto", re.IGNORECASE)
# A word, a number, or a name such as MiniLM, x86 or float16. Generated secrets are none of these.
_PLAIN_RUN = re.compile(
    r"\d{1,12}|.{1,5}|([a-z]{1,15}|[A-Z]{1,15}|[a-z]*([A-Z][a-z]{2,14})+[A-Z]{0,3})\d{0,3}"
)
_RUN = re.compile(r"[^\W_]+")
_WORD = re.compile(r"""[^\s=,;:'"{}\[\]()<>]+""")
_PLAIN_SETTING = re.compile(r"[a-z]{1,12}|[A-Z]{1,12}|[\d.]{1,12}\w{0,3}")
_PATH_OR_OPTIONS = re.compile(r"-{1,2}\w.*|.*[/{].*")
_UNLIKE_A_WORD = re.compile(r"(?=.*\d.*\d.*\d|.*[a-z].*[A-Z].*[A-Z]|.*[^\w .-]).{10,}", re.DOTALL)
# A shell, a repr or one of our own messages may have joined a secret's lines with any of these.
_LINE_BREAK = r"(?:[\s|]|\\[nr])*"
_PART_OF_TEXT = re.compile(rf"\S{{{_SHORTEST_PART},}}")

_added_variables: set[tuple[str, str]] = set()


@dataclass(frozen=True)
class Secrets:
    """The secrets that were known at one moment. Keep one to mask many texts."""

    patterns: tuple[re.Pattern[str], ...] = ()
    """One pattern for each secret."""
    parts: frozenset[str] = frozenset()
    """Every stretch of eight random-looking characters, to find a secret that was cut short."""
    credentials: tuple[str, ...] = ()
    """The credentials that no benchmark would be named after, longest first."""

    @classmethod
    def current(cls) -> Self:
        return cls._of(frozenset(os.environ.items()), frozenset(_added_variables))

    @classmethod
    @lru_cache(maxsize=4)
    def _of(cls, inherited: frozenset[tuple[str, str]], added: frozenset[tuple[str, str]]) -> Self:
        secrets: set[str] = set()
        credentials: set[str] = set()
        for name, value in inherited | added:
            words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).upper()
            credentials.update(_credentials_in(words, value))
            secrets.update(_other_secrets_in(words, value, is_added=(name, value) in added))
        secrets = {text for secret in secrets | credentials for text in _spellings(secret)}
        unmistakable = (secret for secret in credentials if _UNLIKE_A_WORD.match(secret[:200]))
        return cls(
            tuple(map(_pattern, secrets)),
            frozenset(part for secret in secrets for part in _parts(secret)),
            tuple(sorted(unmistakable, key=len, reverse=True)),
        )

    def mask(self, text: str) -> str:
        """Mask free text, such as a message or a command's output."""
        spans = [
            found.span()
            for pattern in (*self.patterns, _KNOWN_FORM)
            for found in pattern.finditer(text)
        ]
        for word in _PART_OF_TEXT.finditer(text) if self.parts else ():
            spans += [
                (start, start + _SHORTEST_PART)
                for start in range(word.start(), word.end() - _SHORTEST_PART + 1)
                if text[start : start + _SHORTEST_PART] in self.parts
            ]
        pieces: list[str] = []
        position = 0
        for start, end in sorted(spans):
            if start > position or not pieces:
                pieces += [text[position:start], MASK]
            position = max(position, end)
        return mask_urls("".join(pieces) + text[position:])

    def mask_name(self, name: str) -> str:
        """Mask what identifies a series, which a password such as ``postgres`` must not rename.

        A name may be a command line, though, with a real token in it.
        """
        for secret in self.credentials:
            if secret in name:
                name = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, name)
        return mask_urls(name)


def add_variables(variables: Mapping[str, str]) -> None:
    """From now on, also mask these variables, which are given to child processes alone."""
    _added_variables.update(variables.items())


def redact(text: str) -> str:
    """Return the text with every secret masked. Call it before the text is cut or escaped."""
    return Secrets.current().mask(text)


def mask_urls(text: str) -> str:
    """Mask only the passwords and secret options of URLs."""
    if "://" not in text:
        return text
    return _SECRET_OPTION.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}", text))


def _credentials_in(name: str, value: str) -> Iterator[str]:
    """Yield what a variable's name, or the syntax of a URL, declares to be a credential."""
    if "://" in value:
        in_url = _PASSWORD_IN_VARIABLE.findall(value)
        in_url += [secret for _, secret in _SECRET_OPTION.findall(value)]
        yield from (text for text in [*in_url, *map(unquote, in_url)] if _can_be_masked(text))
    if _CREDENTIAL_NAME.search(name) and not _SETTING_NAME.search(name) and _can_be_masked(value):
        yield value.strip()


def _other_secrets_in(name: str, value: str, *, is_added: bool) -> Iterator[str]:
    """Yield the parts of a variable that are not known to be harmless."""
    is_setting = _SETTING_NAME.search(name)
    if _KEY_NAME.search(name) and not is_setting and _can_be_masked(value):
        yield value
    if _HARMLESS_NAME.search(name):
        return
    # A benchmark's table is short, so there even ordinary words are masked at little cost.
    is_plain = is_setting or _PLAIN_SETTING.fullmatch(value) or _PATH_OR_OPTIONS.fullmatch(value)
    if is_added and len(value) >= _SHORTEST_PART and not is_plain:
        yield value
    for word in _WORD.findall(value):
        if len(word) >= _SHORTEST_PART and _looks_random(word) and not _is_path(word):
            yield word


def _can_be_masked(value: str) -> bool:
    value = value.strip()
    return len(value) >= _SHORTEST_SECRET or (
        len(value) >= 4 and not _NUMBER_OR_SWITCH.fullmatch(value)
    )


def _looks_random(word: str) -> bool:
    has_symbols = re.search(r"\w[!#$%^&*]", word) and "/" not in word
    return bool(has_symbols) or not all(map(_PLAIN_RUN.fullmatch, _RUN.findall(word)))


def _is_path(word: str) -> bool:
    """True if the first folder exists. A key in base64 may start with a slash too."""
    folder = re.match(r"(?:-\w)?(/[^/]+|[~.]+)/", word)
    return bool(folder and (folder[1] == "~" or os.path.isdir(folder[1])))  # noqa: PTH112


def _spellings(secret: str) -> set[str]:
    """Return a secret, its single lines, and the forms that it has in JSON and in a URL."""
    lines = [line.strip() for line in re.split(r"\n|\\n", secret)]
    escaped = [json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace")]
    return {secret, *escaped, *(line for line in lines if len(line) >= _SHORTEST_SECRET)}


def _pattern(secret: str) -> re.Pattern[str]:
    pattern = _LINE_BREAK.join(map(re.escape, secret.split()))
    return re.compile(pattern if len(secret) >= _SHORTEST_SECRET else rf"(?<!\w){pattern}(?!\w)")


def _parts(secret: str) -> Iterator[str]:
    for word in filter(_looks_random, secret.split()):
        for start in range(len(word) - _SHORTEST_PART + 1):
            if _looks_random(part := word[start : start + _SHORTEST_PART]):
                yield part
