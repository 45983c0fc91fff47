import logging

from nightbench import progress


def test_progress_that_was_logged_ends_with_the_total(caplog, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    caplog.set_level(logging.INFO, "nightbench")
    on_progress = progress.log_progress("Runs stored")
    for now[0], done, total in [(1, 1, 1), (6, 1717, 1810), (7, 1718, 1810), (8, 1810, 1810)]:
        on_progress(done, total)
    assert caplog.messages == ["Runs stored: 1,717 of 1,810", "Runs stored: 1,810 of 1,810"]
