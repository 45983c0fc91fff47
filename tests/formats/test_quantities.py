import pytest

from nightbench.formats.units import format_quantity


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (1_800_000, "ns/op", "1.8 ms/op"),
        (0.00042, "ms", "420 ns"),
        (900, "us", "900 us"),
        (5, "min", "5 min"),
        (3 * 2**30, "bytes", "3 GiB"),
        (2.5e9, "B/s", "2.33 GiB/s"),
        (12_000, "Mbps", "12 Gbit/s"),
        (12_345_678, "ops/s", "12.3 M ops/s"),
        (4.2e9, "instructions", "4.2 G instructions"),
        (25_000, "ops/ms", "25,000 ops/ms"),
        (12_345_678, "", "12,345,678"),
    ],
)
def test_any_unit_gets_a_readable_prefix(value, unit, text):
    assert format_quantity(value, unit) == text
