"""Run an experiment in shards, and merge the results."""

from typing import TYPE_CHECKING

import lazy_loader

from nightbench.trials.experiment import Experiment, shard_output_path, shard_specs

if TYPE_CHECKING:
    from nightbench.trials.files import read_trial_file
    from nightbench.trials.merge import merge_shard_files

__all__ = ["Experiment", "merge_shard_files", "read_trial_file", "shard_output_path", "shard_specs"]

# Every shard imports this package, and most need no numpy.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__, submod_attrs={"merge": ["merge_shard_files"], "files": ["read_trial_file"]}
)
