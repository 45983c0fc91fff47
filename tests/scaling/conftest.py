import pytest

from nightbench.cells.sample import write_sample
from tests.support.dataproc import nodes
from tests.support.dataproc.server import google_cloud
from tests.support.sweeps import SteeredSweep


@pytest.fixture(scope="session")
def small_counts(tmp_path_factory):
    path = tmp_path_factory.mktemp("counts") / "counts.h5"
    write_sample(path, cells=200, genes=600)
    return path


@pytest.fixture(autouse=True)
def quick_jvm(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", nodes.QUICK_JVM)


@pytest.fixture
def cloud(tmp_path_factory):
    """The stand-in for Dataproc. No test may send it a bad request, or leave it a cluster."""
    with google_cloud(tmp_path_factory.mktemp("cloud")) as stand_in:
        yield stand_in
        assert stand_in.invalid == []
        assert stand_in.live_clusters() == []


@pytest.fixture
def quick_cloud(cloud):
    """Its jobs are plain Python scripts, which start at once."""
    cloud.launch = nodes.plain_python
    return cloud


@pytest.fixture
def steered(quick_cloud, tmp_path):
    return SteeredSweep(tmp_path, quick_cloud)
