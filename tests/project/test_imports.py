"""What import-linter's layers do not hold."""

import graphlib

import grimp

PACKAGES = ["nightbench", "dagster_nightbench", "dagster_project"]
WORKLOADS = ["reward", "graphs", "cells", "trials"]


def test_there_is_no_import_circle():
    graph = grimp.build_graph(*PACKAGES, exclude_type_checking_imports=True, cache_dir=None)
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_only_its_resource_imports_a_workload():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    services = {"reward": "resources.sqlite", "cells": "resources.spark"}
    for name in WORKLOADS:
        inside = {f"nightbench.{name}", *graph.find_descendants(f"nightbench.{name}")}
        users = {user for each in inside for user in graph.find_modules_that_directly_import(each)}
        outside = {user.removeprefix("dagster_nightbench.") for user in users - inside}
        assert outside <= {services.get(name)}
