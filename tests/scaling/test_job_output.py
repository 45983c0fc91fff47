from nightbench.cells.scaling.job import REPORT_PREFIX
from nightbench.cells.scaling.sweep import _read_report


def test_a_report_is_read_though_sparks_log_goes_on_in_its_line():
    output = f'{REPORT_PREFIX}{{"slots": 2}}26/01/01 00:00:00 INFO BlockManager: Removed\n\n'
    assert _read_report(output).slots == 2
