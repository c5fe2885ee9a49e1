"""All that decides one training of a bag model."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from slidelake.arrays import Floats, Ints
from slidelake.evaluation.truth import Labels, Truth
from slidelake.models.heads.logits import Form, Logits
from slidelake.models.mil.kinds import module_of
from slidelake.models.mil.trained import TrainedNetwork

_FEWEST_STEPS = 12  # in an epoch, if single bags make that many
_FEWEST_EPOCHS, _MOST_EPOCHS, _UNCHECKED_STEPS = 5, 100, 300


@dataclass(frozen=True)
class LoopSettings:
    learning_rate: float | None = None
    """None is the network's own."""
    weight_decay: float = 0.01
    batch: int = 16
    """Bags for each step. A small cohort takes fewer."""
    epochs: int | None = None
    """At most: it stops when the held-out loss does. None is 100 or, with nobody held out, about 300 steps."""
    patience: int = 5
    """Epochs without a better held-out loss. A small cohort's short epochs get more."""
    held_out: float = 0.15
    """The share of the training patients that stops it. With 0, every epoch runs."""
    survival_loss: Literal["cox", "hazards"] = "cox"
    adversary_weight: float = 0.3

    def __post_init__(self) -> None:
        if not all(
            1 <= value <= 100_000 for value in (self.batch, 1 if self.epochs is None else self.epochs, self.patience)
        ):
            raise ValueError("batch, epochs and patience go from 1 to 100,000")
        if not ((self.learning_rate is None or 0 < self.learning_rate <= 1) and 0 <= self.weight_decay <= 1):
            raise ValueError("learning_rate and weight_decay go from 0 to 1")
        if not (0 <= self.held_out <= 0.5 and 0 <= self.adversary_weight <= 100):
            raise ValueError("held_out goes from 0 to 0.5, and adversary_weight from 0 to 100")


@dataclass(frozen=True)
class Plan:
    kind: str
    settings: Any
    loop: LoopSettings
    seed: int
    train: Ints
    val: Ints
    """It stops the training. If it is empty, every epoch runs."""
    wanted: Ints
    """The cases whose vectors are asked for."""
    truths: list[Truth]
    """These and the following have an entry for every case."""
    clinical: Floats
    """[cases, F], scaled. F may be 0."""
    balanced: Ints | None = None
    """Groups that are drawn equally often."""
    hidden: Ints | None = None
    """Groups that an adversary must not be able to tell from the embedding. -1 is unknown."""
    start: TrainedNetwork | None = None
    clinical_weights: Floats | None = None
    """[F, K] to start from, or [F, 1] for every bin of hazards."""

    @property
    def batch(self) -> int:
        return max(1, min(self.loop.batch, len(self.train) // _FEWEST_STEPS))

    @property
    def most_epochs(self) -> int:
        unchecked = max(_FEWEST_EPOCHS, math.ceil(_UNCHECKED_STEPS * self.batch / len(self.train)))
        return self.loop.epochs or (_MOST_EPOCHS if len(self.val) else min(_MOST_EPOCHS, unchecked))

    @property
    def form(self) -> Form:
        return "classes" if isinstance(self.truths[0], Labels) else self.loop.survival_loss

    def weights(self, features: int) -> int:
        """About how many the network has."""
        with torch.device("meta"):
            network = module_of(self.kind).Model(features, 2, self.settings)
        return sum(parameter.numel() for parameter in network.parameters())


@dataclass(frozen=True)
class Trained:
    network: TrainedNetwork
    heads: list[Logits]
    vectors: Floats
    """[wanted, H + K]"""
    epoch: int
    """The one whose weights were kept, counting from 1."""
    losses: Floats
    """[epochs, 2]: on the training and the held-out cases."""

    @classmethod
    def of(cls, plan: Plan, result: Mapping[str, Tensor]) -> "Trained":
        """From what the loop gives at its end."""
        arrays = {name: values.numpy() for name, values in result.items()}
        state = {name.removeprefix("state."): values for name, values in arrays.items() if name.startswith("state.")}
        offsets = [arrays[f"offset.{number}"] for number in range(len(plan.truths))]
        ends = np.cumsum(list(map(len, offsets))).tolist()
        embedding, clinical = arrays["vectors"].shape[1] - ends[-1], np.split(arrays["clinical"], ends[:-1], axis=1)
        heads = [
            Logits(plan.form, embedding + end - len(offset), offset, weights)
            for end, offset, weights in zip(ends, offsets, clinical, strict=True)
        ]
        scaling = arrays["mean"], arrays["scale"]
        network = TrainedNetwork(plan.kind, asdict(plan.settings), ends[-1], state, *scaling, plan.seed)
        return cls(network, heads, arrays["vectors"], int(arrays["epoch"]), arrays["losses"])
