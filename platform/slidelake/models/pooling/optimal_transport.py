"""Optimal transport (Mialon et al., 2021): the mean of the tiles that each prototype gets, when all get as much."""

from dataclasses import dataclass

import numpy as np

from slidelake.arrays import Floats
from slidelake.models.pooling.blocks import Blocks

# One step scales the plan by at most its size, so this many can neither overflow nor revive what underflowed.
_STEPS_PER_ROUND = 10


@dataclass(frozen=True)
class OptimalTransport:
    prototypes: Floats
    """[C, D]"""
    epsilon: float = 0.1
    """The weight of the plan's entropy, in units of distance."""
    sinkhorn_steps: int = 100

    def __call__(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [CD]."""
        blocks = Blocks(bag, device)
        return blocks.weighted_sums(self._plan(blocks)).astype(np.float32).ravel()

    def assign(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [N, C]: how the plan divides each tile."""
        plan = self._plan(Blocks(bag, device))
        return np.asarray(plan / plan.sum(axis=1, keepdims=True), np.float32)

    def _plan(self, blocks: Blocks) -> Floats:
        return sinkhorn(-np.sqrt(blocks.squared_distances(self.prototypes)) / self.epsilon, self.sinkhorn_steps)


def sinkhorn(log_kernel: Floats, steps: int) -> Floats:
    """The plan, [N, C], whose columns sum to 1 and whose rows tend to C / N.

    The kernel itself would underflow. So each round's first step is in the log domain, and the rest of its steps
    scale the result, which is the same and needs no more exponentials.
    """
    row_sum = log_kernel.shape[1] / len(log_kernel)
    log_plan = log_kernel
    for done in range(0, steps, _STEPS_PER_ROUND):
        log_plan = _log_normalised(_log_normalised(log_plan, axis=1), axis=0)
        plan = np.exp(log_plan)
        rows, columns = np.ones(len(plan)), np.ones(plan.shape[1])
        for _ in range(min(_STEPS_PER_ROUND, steps - done) - 1):
            rows = row_sum / (plan @ columns)
            columns = 1 / (rows @ plan)
        log_plan += np.log(rows)[:, None] + np.log(columns)
    return np.exp(log_plan)


def _log_normalised(logs: Floats, axis: int) -> Floats:
    logs = logs - logs.max(axis=axis, keepdims=True)
    return np.asarray(logs - np.log(np.exp(logs).sum(axis=axis, keepdims=True)))
