"""The recipe through the real client, on real Spark, with only the code and packages we ship."""

import anndata
import numpy as np

from nightbench.cells import run_recipe
from nightbench.cells.locations import StoragePath
from tests.support.cells import InlineEngine
from tests.support.dataproc.nodes import PATIENT
from tests.support.dataproc.server import BUCKET
from tests.support.running import materialize, metadata_of
from tests.support.services import require_program
from tests.support.sweeps import saved_rows


def test_the_whole_sweep_gives_the_local_answer(cloud, small_counts, tmp_path):
    """4 cores are two workers, whose executors are processes of their own."""
    require_program("java")
    cells = {
        "input": str(small_counts),
        "n_top_genes": 50,
        "worker_cores": [4],
        "rows": [300],
        "sweep_output": f"gs://{BUCKET}/kept",
    }
    result = materialize(
        ["count_matrices", "spark_scaling_table"],
        {"cells": cells, "dataproc": cloud.settings(poll_interval=0.2, properties=PATIENT)},
    )

    rows = saved_rows()
    assert [row.error for row in rows] == [""]
    assert [row.slots for row in rows] == [4]
    assert metadata_of(result, "spark_scaling_table")["successful_rows"] == 1
    assert all(row.engine == "dataproc" and 0 < row.compute_s < row.duration for row in rows)
    assert cloud.clusters == {}
    logs = [log.read_text() for log in cloud.folder.glob("*-4c-*/driver.log")]
    assert ["Executor added" in log for log in logs] == [True]

    run_recipe(rows[-1].input_path, tmp_path / "local.zarr", n_top_genes=50, engine=InlineEngine())
    expected = anndata.read_zarr(tmp_path / "local.zarr")
    for row in rows:
        written = anndata.read_zarr(StoragePath.of(row.output_path).zarr_store())
        assert written.shape == (300, 50)
        assert written.var_names.equals(expected.var_names)
        np.testing.assert_allclose(written.X, expected.X, rtol=1e-5, atol=1e-5)
