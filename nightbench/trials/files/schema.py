"""The messages of ``schema.proto``, and the grid cell that a stored trial belongs to.

The messages are loaded from the compiled schema, which works with any release of protobuf.
"""

import json
import re
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

FORMAT_VERSION = 2
Message = Any
"""A protobuf message, whose fields the type checker cannot know."""

_COMPILED = Path(__file__).with_suffix(".binpb").read_bytes()
_MESSAGES: dict[str, Any] = {
    name.removeprefix("nightbench.trials."): kind
    for name, kind in message_factory.GetMessages(
        descriptor_pb2.FileDescriptorSet.FromString(_COMPILED).file
    ).items()
}
ResultFile = _MESSAGES["ResultFile"]
Metadata = _MESSAGES["Metadata"]
Trial = _MESSAGES["Trial"]
GridParameters = _MESSAGES["GridParameters"]
ColumnView = _MESSAGES["ColumnView"]
AXIS_NAMES = {
    "n_range": "n",
    "noise_rates": "eta",
    "strategies": "strategy",
    "k_range": "k",
    "k_values": "k",
    "families": "family",
    "theta_values": "theta",
    "gaps": "gap",
    "gate_noise_rates": "p",
}
"""The name of the grid axis for each stored parameter that is one."""
_DESCRIPTIONS = {
    "scaling": r"random_parity_s=\d+",
    "bent_function": r"bent_n=\d+",
    "noise_sweep": r"noisy_parity_eta=(?P<eta>.+)_s=\d+",
    "soundness": r"soundness_(?P<strategy>.+)",
    "soundness_multi": r"soundness_(?P<strategy>.+)",
    "k_sparse": r"k_sparse_k=(?P<k>\d+)_n=\d+",
    "average_case": r"(?P<family>.+)_n=\d+",
    "theta_sensitivity": r"sparse_plus_noise_theta=(?P<theta>.+)_n=\d+",
    "ab_regime": r"ab_regime_gap=(?P<gap>.+)_n=\d+",
    "gate_noise": r"gate_noise_p=(?P<p>.+)_s=\d+",
}
_SECRET_OR_SIZE = re.compile(r"_[sn]=\d+$")


def is_team_experiment(experiment_name: str) -> bool:
    """Whether the name has the form ``module:object``, unlike those of built-in experiments."""
    return ":" in experiment_name


def parameters_type(experiment_name: str) -> Any | None:
    """The message class of an experiment's parameters, or None for an unknown experiment."""
    if is_team_experiment(experiment_name):
        return GridParameters
    kind = _MESSAGES.get(f"{experiment_name.title().replace('_', '')}Parameters")
    return kind if experiment_name.islower() and kind is not GridParameters else None


def trial_cell(experiment_name: str, trial: Message) -> dict[str, str]:
    if is_team_experiment(experiment_name):
        return dict(trial.cell)
    return protocol_cell(experiment_name, trial)


def parameter_value(text: str) -> Any:
    """Parse a cell's text. A string is stored as it is, and any other value as JSON."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    # Such as "007" or "1.10", which no number would have been written as.
    return text if isinstance(value, str) or json.dumps(value) != text else value


def protocol_cell(experiment_name: str, trial: Message) -> dict[str, str]:
    """The cell of a built-in experiment's trial, which files store only in ``phi_description``."""
    cell = {"n": str(trial.n)}
    if experiment_name == "soundness_multi":
        cell["k"] = str(trial.k)
    pattern = _DESCRIPTIONS.get(experiment_name)
    if pattern and (found := re.fullmatch(pattern, trial.phi_description)):
        return cell | found.groupdict()
    return cell | {"description": _SECRET_OR_SIZE.sub("", trial.phi_description)}
