"""A time limit is a planned end, unless the cluster used to get further."""

from nightbench.cells.scaling.results import JobRow, clusters_falling_short


def done(cores, rows):
    return JobRow(cores, rows, success=True, duration=1)


def cancelled(cores, rows):
    return JobRow(cores, rows, timed_out=True, error="cancelled at its time limit, after 9 s")


WHOLE = [done(1, 10), done(1, 20), done(2, 10), done(2, 20)]
CUT_SHORT = [done(1, 10), cancelled(1, 20), done(2, 10), done(2, 20)]


def test_an_input_that_a_cluster_never_finished_is_no_failure(tmp_path):
    for night in (CUT_SHORT, CUT_SHORT, WHOLE):
        assert clusters_falling_short(night, tmp_path / "reach.json") == []


def test_a_job_that_used_to_finish_and_now_times_out_fails_until_it_is_fixed(tmp_path):
    nights = [WHOLE, CUT_SHORT, CUT_SHORT, WHOLE]
    first, (second,), third, last = (
        clusters_falling_short(night, tmp_path / "reach.json") for night in nights
    )
    assert (first, third, last) == ([], [second], [])
    assert second == (
        "20 rows on 1 core: cancelled at its time limit, after 9 s, though this cluster used "
        "to finish 20 rows. Find what got slower, or raise cells.job_time_limit."
    )


def test_so_does_an_input_that_is_left_out_after_a_slow_job(tmp_path):
    clusters_falling_short(WHOLE, tmp_path / "reach.json")
    (lost,) = clusters_falling_short(WHOLE[:3], tmp_path / "reach.json")
    assert lost.startswith("10 rows on 2 cores")
    assert lost.endswith("raise cells.stop_if_duration_exceeds.")
