"""The protobuf files that hold an experiment's trials."""

from nightbench.trials.files.trial_file import TrialFile, read_trial_file

__all__ = ["TrialFile", "read_trial_file"]
