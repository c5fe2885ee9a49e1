"""One hidden layer. On PANTHER's vector each prototype has a layer of its own, over its share, mean and variance."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from slidelake.arrays import Floats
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
    from slidelake.evaluation.truth import Labels

    inputs, truth = torch.from_numpy(training.inputs), training.truth

    def loss(rows: Tensor, dropout: float) -> Tensor:
        outputs = _forward(weights, inputs[rows], dropout)
        if isinstance(truth, Labels):
            return functional.cross_entropy(outputs, torch.from_numpy(truth.codes)[rows])
        return cox_loss(outputs[:, 0], torch.from_numpy(truth.times)[rows], torch.from_numpy(truth.events)[rows])

    check = training.checks[0] if training.checks else np.zeros(len(inputs), bool)
    fitted, checked = (torch.from_numpy(np.flatnonzero(rows)) for rows in (training.fitted & ~check, check))
    with torch.random.fork_rng([]):
        torch.manual_seed(training.seed)
        outputs = len(truth.classes) if isinstance(truth, Labels) else 1
        mixture = training.mixture if settings.per_prototype else None
        weights = _initial(inputs.shape[1], outputs, settings.hidden, mixture)
        parameters = [values.requires_grad_() for values in weights.values()]
        optimiser = torch.optim.AdamW(
            parameters, settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )
        best: dict[str, Floats] = {}
        least, waited = math.inf, 0
        for _ in range(settings.epochs if len(checked) else min(settings.epochs, _UNCHECKED_EPOCHS)):
            for batch in fitted[torch.randperm(len(fitted))].tensor_split(math.ceil(len(fitted) / _BATCH)):
                optimiser.zero_grad()
                loss(batch, settings.dropout).backward()
                optimiser.step()
            with torch.no_grad():
                held_out = loss(checked, 0).item() if len(checked) else -math.inf
            if held_out <= least or not best:
                best, least, waited = {name: w.detach().numpy().copy() for name, w in weights.items()}, held_out, 0
            elif (waited := waited + 1) == _PATIENCE:
                break
    return Mlp(best)
