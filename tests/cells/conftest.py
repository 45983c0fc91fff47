import shutil

import pytest
from scipy import sparse

from tests.support.cells import dense_recipe, random_counts, write_zarr


@pytest.fixture
def counts():
    return random_counts()


@pytest.fixture
def reference(counts):
    return dense_recipe(counts, 20)


@pytest.fixture(scope="session")
def original_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "counts.zarr"
    return write_zarr(path, sparse.csr_matrix(random_counts()), chunks=(1000,))


@pytest.fixture
def store(original_store, tmp_path):
    """A CSR store of ``counts``, whose arrays have several chunks."""
    return shutil.copytree(original_store, tmp_path / "counts.zarr")
