"""Converts between units, and formats numbers with three digits and a fitting prefix."""

import math
import re
from functools import lru_cache

_SECONDS = {
    **dict.fromkeys(["ps", "picosecond"], 1e-12),
    **dict.fromkeys(["ns", "nsec", "nanosecond"], 1e-9),
    **dict.fromkeys(["us", "µs", "μs", "usec", "microsecond"], 1e-6),
    **dict.fromkeys(["ms", "msec", "millisecond"], 1e-3),
    **dict.fromkeys(["s", "sec", "second"], 1.0),
    **dict.fromkeys(["min", "minute"], 60.0),
    **dict.fromkeys(["h", "hr", "hour"], 3600.0),
    "day": 86400.0,
}
_PREFIXES = {
    **{prefix: 1000.0**power for power, prefix in enumerate(["", "k", "m", "g", "t", "p"])},
    **{prefix: 1000.0**power for power, prefix in enumerate(["kilo", "mega", "giga"], 1)},
    **{prefix: 1024.0**power for power, prefix in enumerate(["ki", "mi", "gi", "ti"], 1)},
}
# Letter case tells bytes from bits, and nothing else.
_PREFIXED = {
    "B": "B|(?i:bytes?)",
    "bit": "b|(?i:bits?)",
    "B/s": "Bps",
    "bit/s": "bps",
    "Hz": "(?i:hz)",
    "flop/s": "(?i:flops)",
    "flop": "(?i:flop)",
    "iops": "(?i:iops)",
    "op": "(?i:ops?)",
}
_PER = re.compile(r"\s*/\s*|[ _]per[ _]")
_STATED_UNIT = re.compile(r"(?P<label>.*) \[(?P<unit>[^\[\]]+)\]")
_UNIT_BY_ENDING = {
    "s": ("s", 1.0, "time"),
    "seconds": ("s", 1.0, "time"),
    "ms": ("s", 1e-3, "time"),
    "bytes": ("B", 1.0, "size"),
    "kib": ("B", 2.0**10, "size"),
    "mib": ("B", 2.0**20, "size"),
}
_THOUSANDS = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")]
_SCALES = {
    "s": [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B")],
    **{
        unit: [(size, prefix + unit) for size, prefix in _THOUSANDS]
        for unit in ("bit", "Hz", "flop")
    },
}


@lru_cache(maxsize=1024)
def base_unit(unit: str) -> tuple[str, float]:
    """Return the base unit and the factor to it: ``ms`` gives ``("s", 0.001)``.

    A unit that is not known stands for itself.
    """
    parts = _PER.split(unit.strip())
    if len(parts) != 2:
        return _simple_unit(unit.strip())
    (amount, amount_factor), (per, per_factor) = map(_simple_unit, parts)
    # FLOPS/s is a common slip for FLOP/s.
    return f"{amount.removesuffix('/s')}/{per}", amount_factor / per_factor


def convert(value: float, unit: str, to: str) -> float:
    """Convert a value between two units that have the same base unit."""
    factor = base_unit(unit)[1] / base_unit(to)[1]
    # Fifteen digits undo the rounding of the two factors.
    return value if factor == 1 else float(f"{value * factor:.15g}")


def _simple_unit(unit: str) -> tuple[str, float]:
    lowered = unit.lower()
    singular = lowered.removesuffix("s") if len(lowered) > 3 else lowered
    if seconds := _SECONDS.get(singular):
        return "s", seconds
    for base, spellings in _PREFIXED.items():
        found = re.fullmatch(rf"([A-Za-z]*?)(?:{spellings})", unit)
        if found and found[1].lower() in _PREFIXES:
            return base, _PREFIXES[found[1].lower()]
    return unit, 1.0


def unit_scale(value: float, unit: str) -> tuple[float, str]:
    """Return the size, in ``unit``, and the name of the prefixed unit that suits a value."""
    if not unit or not value or not math.isfinite(value):
        return 1.0, unit
    # Any other spelling is the user's own choice, and stays for as long as it reads well.
    if unit not in ("s", "B") and 1 <= abs(value) < 999.5:
        return 1.0, unit
    # What would round up to a thousand of one prefix is shown as one of the next.
    scales = prefixed_units(unit)
    for scale in scales:
        if abs(value) >= 0.9995 * scale[0]:
            return scale
    return scales[-1]


@lru_cache(maxsize=1024)
def prefixed_units(unit: str) -> list[tuple[float, str]]:
    """List a unit's prefixed forms with their sizes, the largest first."""
    plain, factor = base_unit(unit)
    amount, slash, per = plain.partition("/")
    if amount in _SCALES:
        return [(size / factor, name + slash + per) for size, name in _SCALES[amount]]
    return [*((size, f"{prefix} {unit}") for size, prefix in _THOUSANDS[:3]), (1.0, unit)]


def format_quantity(value: float, unit: str = "") -> str:
    """Format a value with the prefix that fits: ``0.01234, "s"`` gives ``12.3 ms``."""
    factor, unit = unit_scale(value, unit)
    return f"{_digits(value / factor)} {unit}".rstrip()


def _digits(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def format_cell(value: object) -> str:
    """Return a table's cell as text."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return format_quantity(value) if isinstance(value, float) else str(value)


def label_number(name: str, value: float) -> tuple[str, str]:
    """Return a label, and the value in the unit that its name tells: ``p95_ms``, ``time [s]``."""
    if stated := _STATED_UNIT.fullmatch(name):
        return stated["label"], format_quantity(value, stated["unit"])
    amount, per, rest = name.replace("_", " ").partition(" per ")
    *words, ending = amount.split(" ")
    if ending not in _UNIT_BY_ENDING:
        return amount + per + rest, format_cell(value)
    unit, factor, quantity = _UNIT_BY_ENDING[ending]
    return " ".join(words or [quantity]) + per + rest, format_quantity(value * factor, unit)


def short_number(value: float) -> str:
    if abs(value) >= 1e12:
        return f"{value:.3g}"
    for size, suffix in [(1e9, "G"), (1e6, "M")]:
        if abs(value) >= size:
            return f"{value / size:.3g}{suffix}"
    return format_quantity(value)


def percent(fraction: float) -> str:
    """Return a change with its sign, as every output rounds it."""
    if abs(fraction) < 0.0005:
        return "0%"
    return f"{fraction:+,.0%}" if abs(fraction) >= 0.0995 else f"{fraction:+.1%}"
