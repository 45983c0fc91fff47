"""Docked protein-ligand poses, stored compactly for PyTorch Geometric."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from nightbench.graphs.dataset import CompactGraphDataset, write_dataset
    from nightbench.graphs.docking.features import FEATURE_NAMES
    from nightbench.graphs.loader import CompactLoader
    from nightbench.graphs.transforms import MoveTogether

__all__ = ["FEATURE_NAMES", "CompactGraphDataset", "CompactLoader", "MoveTogether", "write_dataset"]

# Torch takes seconds to import, and building from structures needs none.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "docking.features": ["FEATURE_NAMES"],
        "dataset": ["CompactGraphDataset", "write_dataset"],
        "loader": ["CompactLoader"],
        "transforms": ["MoveTogether"],
    },
)
