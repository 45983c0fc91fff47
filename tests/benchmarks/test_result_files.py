import json
import shlex

import pytest

WRITE = "printf 'name,value,unit\\nparse,%s,s\\nemit,7,s\\n'"


def samples(measured):
    return {each.benchmark: each.samples for each in measured.measurements}


@pytest.mark.parametrize(
    "table",
    [
        {"command": f"{WRITE} {{n}} > {{results}}"},
        {"command": f"{WRITE} {{n}} > {{results}}", "results": "named.csv"},
        {"command": f"{WRITE} {{n}} > out-{{n}}.csv", "results": "out-{n}.csv"},
    ],
)
def test_the_files_results_are_recorded_and_repeats_are_pooled(measure, table):
    measured = measure(**table, parameters={"n": 3}, repeats=2)
    assert not measured.failures
    assert samples(measured) == {"custom.demo.parse": [3, 3], "custom.demo.emit": [7, 7]}
    assert [each.parameters for each in measured.measurements] == [{"n": 3}] * 2


def test_last_nights_file_is_neither_recorded_nor_deleted(measure, tmp_path):
    (tmp_path / "out.csv").write_text("name,value\nold,1\n")
    measured = measure(command="true", results="out.csv")
    assert not measured.measurements
    assert "did not write out.csv" in measured.failures[0].message
    assert (tmp_path / "out.csv").exists()


def test_a_suite_that_partly_fails_keeps_its_other_results(measure):
    measured = measure(command=f"{WRITE} 1 > {{results}}; exit 1")
    assert len(measured.measurements) == 2
    assert "exited with code 1" in measured.failures[0].message


def test_a_failure_inside_the_file_is_a_failure(measure, tmp_path):
    results = [
        {"command": name, "mean": 1.0, "times": [1.0], "exit_codes": [code]}
        for name, code in [("good", 0), ("bad", 1)]
    ]
    (tmp_path / "saved.json").write_text(json.dumps({"results": results}))
    measured = measure(command="cp saved.json {results}")
    assert list(samples(measured)) == ["custom.demo.good"]
    assert [each.benchmark for each in measured.failures] == ["custom.demo.bad"]


@pytest.mark.parametrize("content", ["", "{", "{}", "name,value\n"])
def test_an_unreadable_file_is_a_failure(measure, content):
    measured = measure(command="printf %s {text} > {results}", parameters={"text": content})
    assert not measured.measurements
    assert len(measured.failures) == 1


def test_the_files_of_real_tools_are_read(measure, real_data):
    from nightbench.history.importers import read_results

    files = sorted((real_data / "benchmark-formats").glob("*.json"))
    assert files
    for file in files:
        measured = measure(command=f"cp {shlex.quote(str(file))} {{results}}")
        expected = read_results(file)
        assert [each.samples for each in measured.measurements] == [
            each.samples for each in expected.measurements
        ]
        assert len(measured.failures) == len(expected.failures)
