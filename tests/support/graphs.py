"""Compares graphs bit for bit, and runs the graphs commands without importing torch anew."""

import json
import struct

import numpy as np
import torch
from typer.testing import CliRunner

from nightbench.graphs.commands import app
from nightbench.graphs.docking.files import find_files
from nightbench.graphs.docking.poses import pose_graphs
from nightbench.graphs.settings import Pocket


def exact(value):
    """A value that is equal only for the same types, shapes and bits."""
    if isinstance(value, torch.Tensor):
        flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.flatten())
        return value.dtype, value.shape, flat.view(torch.uint8).numpy().tobytes()
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, float):
        return struct.pack("d", value)
    if isinstance(value, dict):
        return [(key, exact(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exact(item) for item in value]
    return type(value), value


def assert_same_graphs(actual, expected):
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert type(ours) is type(theirs)
        assert list(ours.to_dict()) == list(theirs.to_dict())
        for name, value in theirs.to_dict().items():
            is_same = exact(ours.to_dict()[name]) == exact(value)
            assert is_same, f"{name} of number {number}: {ours.to_dict()[name]} is not {value}"


def assert_same_batches(actual, expected):
    actual, expected = list(actual), list(expected)
    assert_same_graphs(actual, expected)
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.num_graphs == theirs.num_graphs
        assert exact(ours._slice_dict) == exact(theirs._slice_dict)
        assert exact(ours._inc_dict) == exact(theirs._inc_dict)


def poses_of(system, **pocket):
    """The arrays of each pose in a system's folder."""
    return [
        {name: tensor.values for name, tensor in graph.fields.items()}
        for graph in pose_graphs(find_files(system), Pocket(**pocket))
    ]


def rmsd(pose):
    return float((pose["y_true"][pose["is_protein"] == 0] ** 2).mean() ** 0.5)


def smoke(compact, report, *flags, expect=0):
    """Return the report, and what was printed."""
    arguments = ["smoke", "--compact", compact, "--report", report, *flags]
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return json.loads(report.read_text()), json.loads(done.stdout)
