"""What every bag model offers. B bags are padded to N tiles of D values; there are K outputs and H hidden values."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, get_args

from torch import Tensor, nn


class Output(NamedTuple):
    logits: Tensor
    """[B, K]"""
    embedding: Tensor
    """[B, H]"""
    attention: Tensor
    """[B, 1, N], or [B, K, N] with a branch for each output. Each row sums to 1, and is 0 on padding."""


@dataclass(frozen=True)
class Step:
    """What a network knows of its batch while it trains."""

    loss: Callable[[Tensor], Tensor]
    """From logits [B, K] for these bags to their mean loss, for any kind of outcome."""
    labels: Tensor | None
    """[B] classes, of which the outputs are the logits. None for survival, and for several labels."""
    epoch: int


@dataclass(frozen=True)
class Sizes:
    """The base of each network's `Settings`. Whole numbers must be positive, and the others from 0 to 1.

    A field's metadata can give its own `least` and `most`.
    """

    hidden: int = 256
    dropout: float = 0.25

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if choices := get_args(field.type):
                if value not in choices:
                    raise ValueError(f"{field.name} is one of {', '.join(choices)}")
            elif field.type in (int, float):
                least, most = (1, 8192) if field.type is int else (0, 0.95 if field.name == "dropout" else 1)
                least, most = field.metadata.get("least", least), field.metadata.get("most", most)
                if not least <= value <= most:
                    raise ValueError(f"{field.name} goes from {least} to {most:,}")


@dataclass(frozen=True)
class AttentionSizes(Sizes):
    attention: int = 128
    """The width of the layer that scores tiles."""


def require_whole_heads(hidden: int, heads: int) -> None:
    if hidden % heads:
        raise ValueError(f"hidden ({hidden}) must be a multiple of heads ({heads})")


class Network(nn.Module):
    """A bag's result does not depend on its padding, or on the other bags. Every bag has a tile or more."""

    most_tiles: int | None = None
    """Of a larger bag it is given a seeded sample, in the bag's order."""
    learning_rate: float = 1e-3
    """Unless the user sets one."""
    warm_up: int = 0
    """The epochs before its method is wholly at work. The weights that are kept come from later ones."""
    for_training_only: tuple[str, ...] = ()
    """The prefixes of what a registered model leaves out of its state."""

    def __init__(self, features: int, outputs: int, settings: Any) -> None:
        super().__init__()

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        """`bags` is [B, N, D] and standardised. `mask`, [B, N], is true on the tiles, which come first."""
        raise NotImplementedError

    def learn(self, bags: Tensor, mask: Tensor, step: Step) -> tuple[Tensor, Output]:
        """The loss, as a mean over the bags. All that it remembers between steps is in its state dictionary."""
        output = self(bags, mask)
        return step.loss(output.logits), output

    def after_step(self) -> None:
        """The optimiser has just changed the weights."""
