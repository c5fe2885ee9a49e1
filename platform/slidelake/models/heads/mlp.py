"""One hidden layer. On PANTHER's vector each prototype has a layer of its own, over its share, mean and variance."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from slidelake.arrays import Flags, Floats, Ints
from slidelake.models.heads.head import Training, softmax
from slidelake.models.losses import cox_loss

if TYPE_CHECKING:
    from slidelake.evaluation.truth import Truth

_BATCH = 64
_PATIENCE = 10
_UNCHECKED_EPOCHS = 30
_INITIAL = 0.1


@dataclass(frozen=True)
class Settings:
    hidden: int = 128
    dropout: float = 0.25
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    epochs: int = 200
    """At most: it stops when the held-out loss does."""
    per_prototype: bool = True
    """It applies to PANTHER alone."""

    def __post_init__(self) -> None:
        if not (1 <= self.hidden <= 4096 and 1 <= self.epochs <= 100_000):
            raise ValueError("hidden goes from 1 to 4,096, and epochs from 1 to 100,000")
        if not (0 <= self.dropout < 1 and 0 < self.learning_rate <= 1 and 0 <= self.weight_decay <= 1):
            raise ValueError("dropout, learning_rate and weight_decay go from 0 to 1")


@dataclass(frozen=True)
class Mlp:
    weights: dict[str, Floats]

    def __call__(self, inputs: Floats) -> Floats:
        weights = {name: torch.tensor(values) for name, values in self.weights.items()}
        outputs = _forward(weights, torch.from_numpy(inputs)).numpy()
        return outputs if outputs.shape[1] == 1 else softmax(outputs)


def _forward(weights: Mapping[str, Tensor], inputs: Tensor, dropout: float = 0.0) -> Tensor:
    """[S, F] to [S, K]. `tokens` is [C, 1 + 2D, hidden], and `flat` takes the inputs that follow PANTHER's."""
    hidden = []
    if "tokens" in weights:
        count, width, _ = weights["tokens"].shape
        shares, moments, inputs = inputs.tensor_split([count, count * width], dim=1)
        means, variances = moments.unflatten(1, (2, count, -1)).unbind(1)
        tokens = torch.cat([shares[..., None], means, variances], dim=2)
        hidden.append(torch.einsum("sct,cth->sch", tokens, weights["tokens"]).flatten(1))
    if "flat" in weights:
        hidden.append(inputs @ weights["flat"])
    active = functional.dropout((torch.cat(hidden, dim=1) + weights["hidden_bias"]).relu(), dropout)
    return active @ weights["out"] / math.sqrt(active.shape[1]) + weights["out_bias"]


def _initial(features: int, outputs: int, hidden: int, mixture: tuple[int, int] | None) -> dict[str, Tensor]:
    """The inputs have a length near 1 whatever their number, so the first weights do not depend on it."""
    count, width = (mixture[0], 1 + 2 * mixture[1]) if mixture else (0, 0)
    weights = {"tokens": torch.randn(count, width, hidden)} if mixture else {}
    weights |= {"flat": torch.randn(features - count * width, hidden)} if features > count * width else {}
    units = hidden * (count + ("flat" in weights))
    weights = {name: values * _INITIAL for name, values in weights.items()}
    return weights | {
        "hidden_bias": torch.zeros(units),
        "out": torch.randn(units, outputs),
        "out_bias": torch.zeros(outputs),
    }


def fit(training: "Training[Truth]", settings: Settings) -> Mlp:
    """Held-out cases choose the number of epochs. If they may be fitted on, it then starts again with them."""
    epochs = min(settings.epochs, _UNCHECKED_EPOCHS)
    with torch.random.fork_rng([]):
        if training.checks:
            losses: list[float] = []
            for weights in islice(_epochs(training, settings, training.fitted & ~training.checks[0]), settings.epochs):
                with torch.no_grad():
                    losses.append(_loss(weights, training, np.flatnonzero(training.checks[0]), 0).item())
                if len(losses) > np.argmin(losses) + _PATIENCE:
                    break
            epochs = int(np.argmin(losses)) + 1
        weights = next(islice(_epochs(training, settings, training.fitted), epochs - 1, None))
    return Mlp({name: values.detach().numpy() for name, values in weights.items()})


def _epochs(training: "Training[Truth]", settings: Settings, fitted: Flags) -> Iterator[dict[str, Tensor]]:
    """The weights after each, without end."""
    torch.manual_seed(training.seed)
    outputs, rows = len(getattr(training.truth, "classes", [None])), np.flatnonzero(fitted)
    mixture = training.mixture if settings.per_prototype else None
    weights = _initial(training.inputs.shape[1], outputs, settings.hidden, mixture)
    parameters = [values.requires_grad_() for values in weights.values()]
    optimiser = torch.optim.AdamW(parameters, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)
    while True:
        for batch in np.array_split(rows[torch.randperm(len(rows)).numpy()], math.ceil(len(rows) / _BATCH)):
            optimiser.zero_grad()
            _loss(weights, training, batch, settings.dropout).backward()
            optimiser.step()
        yield weights


def _loss(weights: Mapping[str, Tensor], training: "Training[Truth]", rows: Ints, dropout: float) -> Tensor:
    from slidelake.evaluation.truth import Labels

    outputs, truth = _forward(weights, torch.from_numpy(training.inputs[rows]), dropout), training.truth[rows]
    if isinstance(truth, Labels):
        return functional.cross_entropy(outputs, torch.from_numpy(truth.codes))
    return cox_loss(outputs[:, 0], torch.from_numpy(truth.times), torch.from_numpy(truth.events))
