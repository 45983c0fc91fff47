"""Profiles any program under Valgrind: instructions with Callgrind, memory with Massif."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from nightbench.compare.profiles.catalogue import Catalogue, Function
from nightbench.compare.profiles.profile import Profile, Profiles
from nightbench.compare.profiles.python import Subject
from nightbench.compare.sources import MODULE
from nightbench.errors import NightbenchError

_CALLGRIND = ["--compress-strings=no", "--compress-pos=no"]
_MASSIF = ["--time-unit=B", "--detailed-freq=1", "--threshold=0.1", "--fullpath-after="]
_UNKNOWN = "???"
_RECURSION = re.compile(r"'\d+$")
_CLONE = re.compile(r"(\.(part|isra|constprop|cold|llvm|lto_priv)(\.\d+)?)+$|::h[0-9a-f]{16}$")
_STANDARD = re.compile(r"<?(std|core|alloc|__gnu_cxx)::")
_SYSTEM_FOLDERS = ("/usr/", "/lib")
_SITE = re.compile(
    r"(?P<depth> +)n\d+: (?P<bytes>\d+) (?:0x\w+: (?P<symbol>.*) \((?:in )?"
    r"(?P<file>.*?)(?::(?P<line>\d+))?\)$)?"
)


def profile_instructions(first: Subject, second: Subject) -> Profiles:
    profiles = [Profile(), Profile()]
    for subject, profile in zip((first, second), profiles, strict=True):
        for text in _outputs(subject, "callgrind", _CALLGRIND):
            read_callgrind(text, subject.catalogue, profile)
    return Profiles("Callgrind", "instructions", *profiles)


def profile_heap(first: Subject, second: Subject) -> Profiles:
    peaks = [
        max(
            (read_massif(text, subject.catalogue) for text in _outputs(subject, "massif", _MASSIF)),
            key=lambda profile: profile.whole,
            default=Profile(),
        )
        for subject in (first, second)
    ]
    return Profiles("Massif", "memory", *peaks)


def _outputs(subject: Subject, tool: str, options: list[str]) -> Iterator[str]:
    """One for each process."""
    if shutil.which("valgrind") is None:
        raise NightbenchError(
            "a command that is not Python is profiled with Valgrind, which is not installed",
            remedy="Install it, as with apt install valgrind.",
        )
    with tempfile.TemporaryDirectory(prefix="nightbench-") as folder:
        output = f"--{tool}-out-file={folder}/%p"
        wrapper = ["valgrind", "--quiet", f"--tool={tool}", "--trace-children=yes", output]
        subject.case.run_wrapped([*wrapper, *options], calls=1)
        for file in Path(folder).iterdir():
            yield file.read_text(errors="replace")


def read_callgrind(text: str, catalogue: Catalogue, profile: Profile) -> None:
    """Lines that the compiler inlined count for the function that they are written in."""
    name = cache(partial(_function, catalogue))
    now = {"ob": _UNKNOWN, "fl": _UNKNOWN, "fn": _UNKNOWN}
    file, called = _UNKNOWN, dict[str, str]()
    for row in text.splitlines():
        if not row[:1].isdigit():
            key, _, value = row.partition("=")
            if key in now:
                now[key] = value
            if key in ("fl", "fi", "fe", "fn"):
                file = now["fl"] if key == "fn" else value
            elif key in ("cob", "cfi", "cfl", "cfn", "calls"):
                called["cfi" if key == "cfl" else key] = value
            continue
        line, cost = map(int, [*row.split(), "0"][:2])
        symbol = name(now["ob"], now["fl"], now["fn"])
        holder = _inlined(catalogue, file, line) or symbol
        if "calls" in called:
            callee = name(called.get("cob", now["ob"]), called.get("cfi", file), called["cfn"])
            profile.calls[callee] += int(called["calls"].split()[0])
            if callee != holder:
                profile.edges[holder, callee] += cost
            called = {}
        else:
            profile.own[holder] += cost
        # The outermost level of a recursion holds the cost of all the others.
        if not _RECURSION.search(now["fn"]):
            for function in {symbol, holder}:
                profile.total[function] += cost
            if holder != symbol:
                profile.edges[symbol, holder] += cost


def read_massif(text: str, catalogue: Catalogue) -> Profile:
    """The peak is a tree, from the lines that allocate out to those that called them."""
    # Massif marks no peak in a program that frees nothing.
    trees = re.findall(r"^n\d+: (\d+) .*\n((?: .*\n)*)", text, re.MULTILINE)
    _, peak = max(trees, key=lambda tree: int(tree[0]), default=(0, ""))
    sites = [site for site in map(_SITE.match, peak.splitlines()) if site]
    profile, chain = Profile(), list[re.Match[str]]()
    for site, following in zip(sites, [*sites[1:], None], strict=False):
        chain[len(site["depth"]) - 1 :] = [site]
        if following and len(following["depth"]) > len(site["depth"]):
            continue
        places = [(each, _caller(catalogue, each)) for each in chain if each["symbol"]]
        own = [at for at, (_, function) in enumerate(places) if catalogue.is_own(function.file)]
        if places := places[own[0] if own else 0 :]:
            stack = [function for _, function in reversed(places)]
            profile.add_stack(stack, int(places[0][0]["line"] or 0), int(site["bytes"]))
    return profile


def _caller(catalogue: Catalogue, site: re.Match[str]) -> Function:
    if not site["line"]:
        return _function(catalogue, site["file"], _UNKNOWN, site["symbol"])
    found = _inlined(catalogue, site["file"], int(site["line"]))
    return found or Function(catalogue.label(site["file"]), site["symbol"])


def _inlined(catalogue: Catalogue, file: str, line: int) -> Function | None:
    if file == _UNKNOWN or not catalogue.is_own(catalogue.label(file)):
        return None
    found = catalogue.at(file, line)
    return found if found and found.name != MODULE else None


def _function(catalogue: Catalogue, program: str, file: str, symbol: str) -> Function:
    symbol = _CLONE.sub("", _RECURSION.sub("", symbol))
    if symbol.startswith("0x"):
        symbol = "<no symbol>"
    if program.startswith(_SYSTEM_FOLDERS):
        return Function(Path(program).name, symbol)
    label = Path(program).name if file == _UNKNOWN else catalogue.label(file)
    plain = re.sub(r"<[^<>]*>|\(.*", "", symbol.replace("(anonymous namespace)", ""))
    words = re.findall(r"\w+", plain)
    if words and not _STANDARD.match(symbol) and (own := catalogue.native(words[-1], label)):
        return own
    return Function(label, symbol)
