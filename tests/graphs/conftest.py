import shutil

import pytest

from nightbench.graphs.build import build_dataset
from nightbench.graphs.docking.sample import write_sample_systems
from nightbench.graphs.settings import BuildOptions
from tests.support.slurm import slurm_cluster  # noqa: F401


@pytest.fixture(scope="session")
def sample_systems(tmp_path_factory):
    """Three generated systems of five poses. Read it, never write to it."""
    folder = tmp_path_factory.mktemp("systems")
    write_sample_systems(folder, systems=3, poses=5)
    return folder


@pytest.fixture(scope="session")
def sample_dataset(sample_systems, tmp_path_factory):
    """A shard for each of the three systems. Read it, never write to it."""
    folder = tmp_path_factory.mktemp("built") / "dataset"
    build_dataset(sample_systems, folder, BuildOptions(graphs_per_shard=5, method="decoys"))
    return folder


@pytest.fixture
def systems(sample_systems, tmp_path):
    return shutil.copytree(sample_systems, tmp_path / "systems")


@pytest.fixture
def compact(sample_dataset, tmp_path):
    return shutil.copytree(sample_dataset, tmp_path / "compact")
