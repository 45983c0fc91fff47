"""Profiles any program under Valgrind: instructions with Callgrind, memory with Massif."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from nightbench.benchmarks.case import Case
from nightbench.compare.profiles.profile import Function, Profile, Sources
from nightbench.compare.sources import MODULE
from nightbench.errors import NightbenchError
from nightbench.model import Benchmark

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


def profile_instructions(benchmark: Benchmark, sources: Sources) -> Profile:
    profile = Profile("Callgrind", "instructions")
    for text in _outputs(benchmark, "callgrind", _CALLGRIND):
        read_callgrind(text, sources, profile)
    return profile


def profile_heap(benchmark: Benchmark, sources: Sources) -> Profile:
    peaks = [read_massif(text, sources) for text in _outputs(benchmark, "massif", _MASSIF)]
    return max(peaks, key=lambda profile: profile.whole, default=Profile("Massif", "memory"))


def _outputs(benchmark: Benchmark, tool: str, options: list[str]) -> Iterator[str]:
    """Run the benchmark under a tool of Valgrind's, and yield the output of each process."""
    if shutil.which("valgrind") is None:
        raise NightbenchError(
            "a command that is not Python is profiled with Valgrind, which is not installed",
            remedy="Install it, as with apt install valgrind.",
        )
    with tempfile.TemporaryDirectory(prefix="nightbench-") as folder:
        output = f"--{tool}-out-file={folder}/%p"
        wrapper = ["valgrind", "--quiet", f"--tool={tool}", "--trace-children=yes", output]
        Case(benchmark).run_wrapped([*wrapper, *options], calls=1)
        for file in Path(folder).iterdir():
            yield file.read_text(errors="replace")


def read_callgrind(text: str, sources: Sources, profile: Profile) -> None:
    """Add one process to a profile. Inlined lines count for the function they are written in."""
    name = cache(partial(_function, sources))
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
        holder = _inlined(sources, file, line) or symbol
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


def read_massif(text: str, sources: Sources) -> Profile:
    """Read the heap at its peak: a tree from the lines that allocate out to their callers."""
    # Massif marks no peak in a program that frees nothing.
    trees = re.findall(r"^n\d+: (\d+) .*\n((?: .*\n)*)", text, re.MULTILINE)
    _, peak = max(trees, key=lambda tree: int(tree[0]), default=(0, ""))
    sites = [site for site in map(_SITE.match, peak.splitlines()) if site]
    profile, chain = Profile("Massif", "memory"), list[re.Match[str]]()
    for site, following in zip(sites, [*sites[1:], None], strict=False):
        chain[len(site["depth"]) - 1 :] = [site]
        if following and len(following["depth"]) > len(site["depth"]):
            continue
        places = [(caller, _caller(sources, caller)) for caller in chain if caller["symbol"]]
        own = [at for at, (_, function) in enumerate(places) if sources.is_own(function.file)]
        if places := places[own[0] if own else 0 :]:
            stack = [function for _, function in reversed(places)]
            profile.add_stack(stack, int(site["bytes"]), int(places[0][0]["line"] or 0))
    return profile


def _caller(sources: Sources, site: re.Match[str]) -> Function:
    if not site["line"]:
        return _function(sources, site["file"], _UNKNOWN, site["symbol"])
    found = _inlined(sources, site["file"], int(site["line"]))
    return found or Function(sources.label(site["file"]), site["symbol"])


def _inlined(sources: Sources, file: str, line: int) -> Function | None:
    if file == _UNKNOWN or not sources.is_own(sources.label(file)):
        return None
    found = sources.at(file, line)
    return found if found and found.name != MODULE else None


def _function(sources: Sources, program: str, file: str, symbol: str) -> Function:
    symbol = _CLONE.sub("", _RECURSION.sub("", symbol))
    if symbol.startswith("0x"):
        symbol = "<no symbol>"
    if program.startswith(_SYSTEM_FOLDERS):
        return Function(Path(program).name, symbol)
    label = Path(program).name if file == _UNKNOWN else sources.label(file)
    plain = re.sub(r"<[^<>]*>|\(.*", "", symbol.replace("(anonymous namespace)", ""))
    words = re.findall(r"\w+", plain)
    if words and not _STANDARD.match(symbol) and (own := sources.native(words[-1], label)):
        return own
    return Function(label, symbol)
