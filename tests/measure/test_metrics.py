import pytest

from nightbench.formats.units import base_unit, convert
from nightbench.metrics import comparative, known_direction
from nightbench.model import Measurement

HIGHER_UNITS = "ops/ms ops/us IOPS kIOPS GFLOPS TFLOP/s Mbps Gbit/s MiB/s req/sec it/s qps kHz 1/s"
LOWER_UNITS = "s ms µs seconds ns/op s/it ms/token B/op allocs/op MiB kB instructions errors/s"
HIGHER_NAMES = (
    "accuracy val_acc top1Accuracy F1 ndcg@10 pass@1 exact_match cache_hit_rate tokens_per_second "
    "memory_bandwidth mean_reward accuracy_on_cifar"
)
LOWER_NAMES = "loss eval/loss p95_latency error_rate RMSE time_to_accuracy load_ms errors_per_sec"
UNKNOWN_NAMES = "widgets count score batch_size accuracy_drop free_memory mixed_precision map"


@pytest.mark.parametrize(
    ("units", "lower"), [(HIGHER_UNITS, False), (LOWER_UNITS, True), ("% widgets m x", None)]
)
def test_units_tell_the_direction(units, lower):
    assert {unit: known_direction("b", "value", unit) for unit in units.split()} == dict.fromkeys(
        units.split(), lower
    )


@pytest.mark.parametrize(
    ("names", "lower"), [(HIGHER_NAMES, False), (LOWER_NAMES, True), (UNKNOWN_NAMES, None)]
)
def test_names_tell_the_direction_as_a_metric_or_as_a_benchmark(names, lower):
    expected = dict.fromkeys(names.split(), lower)
    assert {name: known_direction("b", name, "") for name in expected} == expected
    assert {name: known_direction(name, "value", "") for name in expected} == expected


def test_a_unit_outranks_a_name_and_a_statement_outranks_both():
    fields = {"benchmark": "accuracy", "metric": "value", "samples": [1]}
    assert Measurement(**fields, unit="").lower_is_better is False
    assert Measurement(**fields, unit="s").lower_is_better is True
    assert Measurement(**fields, unit="", lower_is_better=True).lower_is_better is True


@pytest.mark.parametrize(
    ("unit", "to", "expected"),
    [
        ("ms", "us", 1800),
        ("Seconds", "ms", 1800),
        ("ops/ms", "ops per second", 1800),
        ("Gbps", "Mbit/s", 1800),
        ("GiB", "MiB", 1843.2),
        ("us/op", "ns/op", 1800),
        ("TFLOPS", "GFLOP/s", 1800),
    ],
)
def test_spellings_of_one_unit_convert(unit, to, expected):
    assert base_unit(unit)[0] == base_unit(to)[0]
    assert convert(1.8, unit, to) == expected


def test_bits_are_not_bytes():
    assert base_unit("Mbps")[0] != base_unit("MBps")[0] == base_unit("MB/s")[0]


def test_words_fit_the_metric():
    metrics = [("wall_time", "s"), ("rate", "ops/s"), ("peak_memory", "B"), ("accuracy", "")]
    words = [comparative("b", *metric, worse=True) for metric in metrics]
    assert words == ["slower", "slower", "larger", "worse"]
