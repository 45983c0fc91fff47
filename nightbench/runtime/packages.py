"""Lists what is installed. It also runs in a team's interpreter, so it needs only Python."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_HEADER = re.compile(rb"^(Name|Version): *(\S+)", re.MULTILINE)
_HEAD_BYTES = 4096
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@|\?.*")


def installed_versions(*, with_origins: bool = False) -> dict[str, str]:
    """Return the versions of Python and of this interpreter's packages, by name."""
    versions = {"python": ".".join(map(str, sys.version_info[:3]))}
    for name, version, folder in distributions(sys.path):
        versions.setdefault(name.lower(), version + (origin_of(folder) if with_origins else ""))
    return versions


def distributions(search_path: Iterable[str | Path]) -> Iterator[tuple[str, str, Path]]:
    """Yield the name, version and metadata folder of each package on a search path.

    importlib.metadata would parse each file whole, which takes half a second for ours.
    """
    for entry in filter(os.path.isdir, search_path):
        for folder in sorted(Path(entry).glob("*.*-info")):
            fields = dict(reversed(_HEADER.findall(_head(folder))))
            if len(fields) == 2:
                name, version = fields[b"Name"], fields[b"Version"]
                yield name.decode(errors="replace"), version.decode(errors="replace"), folder


def answer(options: object) -> dict[str, str]:
    return installed_versions(with_origins=True)


def _head(folder: Path) -> bytes:
    for file in (folder / "METADATA", folder / "PKG-INFO", folder):
        with suppress(OSError), file.open("rb") as opened:
            return opened.read(_HEAD_BYTES)
    return b""


def origin_of(folder: Path) -> str:
    """Return where a package was installed from, or "" if from an index."""
    if folder.suffix == ".egg-info" and not folder.parent.name.endswith("-packages"):
        return " (local)"
    try:
        origin = json.loads((folder / "direct_url.json").read_bytes())
        url = _CREDENTIALS.sub("", origin["url"])
        if "vcs_info" in origin:
            return " @ {vcs}+{0}@{commit_id}".format(url, **origin["vcs_info"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""
    return " (local)" if "dir_info" in origin else f" @ {url}"
