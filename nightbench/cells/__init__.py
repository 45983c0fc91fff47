"""Preprocess single-cell counts with the Zheng17 recipe, on Spark or in processes."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from nightbench.cells.engines import ProcessEngine, SparkEngine, local_spark
    from nightbench.cells.recipe import RecipeResult, run_recipe

__all__ = ["ProcessEngine", "RecipeResult", "SparkEngine", "local_spark", "run_recipe"]

DEFAULT_TOP_GENES = 1000

# A worker imports only what its tasks need.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "recipe": ["RecipeResult", "run_recipe"],
        "engines": ["ProcessEngine", "SparkEngine", "local_spark"],
    },
)
