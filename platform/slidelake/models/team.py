"""The workers that train one model together, as PyTorch's process group has joined them. By default it is one."""

from dataclasses import dataclass

from torch import Tensor, distributed


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    def add_up(self, values: Tensor) -> None:
        """In place, over all of them."""
        if self.size > 1:
            distributed.all_reduce(values)
