"""PANTHER: a slide is a Gaussian mixture, fitted by MAP-EM with shared prototypes as its prior.

Song et al., "Morphological Prototyping for Unsupervised Slide Representation Learning in Computational
Pathology", CVPR 2024. A bag has N tiles of D values, there are C prototypes, and S counts slides.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slidelake.arrays import Flags, Floats
from slidelake.models.pooling.blocks import Array, Blocks, Total

COLLAPSED_SHARE = 0.99
# A responsibility below e^-60 changes no sum, and its products would be subnormal numbers, which are slow.
_NEGLIGIBLE = -60.0


class _Mixture(NamedTuple):
    shares: Floats  # π, [C]
    means: Floats  # μ, [C, D], from the blocks' origin
    variances: Floats  # Σ, [C, D]


@dataclass(frozen=True)
class Panther:
    prototypes: Floats
    """[C, D]: the prior's means."""
    em_steps: int = 1
    tau: float = 0.001
    """The prior's weight, in tiles."""
    epsilon: float = 0.1
    """The prior's variance."""

    def __call__(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [C + 2CD]: all the shares, then all the means, then all the variances."""
        blocks = Blocks(bag, device)
        shares, means, variances = self._fit(blocks, self.em_steps)
        return np.concatenate([shares, (means + blocks.origin).ravel(), variances.ravel()], dtype=np.float32)

    def assign(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [N, C]: each tile's responsibilities in the last E-step."""
        blocks = Blocks(bag, device)
        steps = _expect(blocks, self._fit(blocks, self.em_steps - 1))
        return np.concatenate([part.T for _, q in steps for part in blocks.get(q)], dtype=np.float32)

    def shares(self, vectors: Floats) -> Floats:
        """[S, C + 2CD] to [S, C]."""
        return vectors[:, : len(self.prototypes)]

    def tokens(self, vectors: Floats) -> Floats:
        """[S, C + 2CD] to [S, C, 1 + 2D]: each prototype's share, mean and variance."""
        moments = vectors[:, len(self.prototypes) :].reshape(len(vectors), 2, *self.prototypes.shape)
        return np.concatenate([self.shares(vectors)[:, :, None], moments[:, 0], moments[:, 1]], axis=2)

    def collapsed(self, vectors: Floats) -> Flags:
        """[S, C + 2CD] to [S]: whether one prototype of several took nearly all of the slide."""
        # In a small bag the prior keeps a share for every prototype, but those with no tiles keep their variance too.
        variances = vectors[:, -self.prototypes.size :].reshape(len(vectors), *self.prototypes.shape)
        used = (np.abs(variances - self.epsilon) > 1e-3 * self.epsilon).any(axis=2).sum(axis=1)
        dominated = self.shares(vectors).max(axis=1) >= COLLAPSED_SHARE
        return np.asarray((dominated | (used == 1)) & (len(self.prototypes) > 1))

    def _fit(self, blocks: Blocks, steps: int) -> _Mixture:
        means = self.prototypes.astype(np.float64) - blocks.origin
        mixture = prior = _Mixture(np.full(len(means), 1 / len(means)), means, np.full_like(means, self.epsilon))
        for _ in range(steps):
            mixture = _maximise(blocks, _expect(blocks, mixture), prior, self.tau)
        return mixture


def _expect(blocks: Blocks, mixture: _Mixture) -> Iterator[tuple[Array, Array]]:
    """Each stack of tiles, [G, B, D], with its responsibilities q, [G, C, B]."""
    shares, means, variances = mixture
    constant = blocks.put(np.log(shares) - 0.5 * (np.log(variances) + means**2 / variances).sum(axis=1))[:, None]
    linear = blocks.put(means / variances)
    # Where the components have the same variances, as in the first step, the softmax cancels the term in x².
    quadratic = blocks.put(-0.5 / variances) if (variances != variances[0]).any() else None
    for tiles in blocks:
        logits = linear @ tiles.mT + constant
        if quadratic is not None:
            logits += quadratic @ (tiles * tiles).mT
        logits -= blocks.library.amax(logits, axis=1, keepdims=True)
        q = blocks.library.exp(logits.clip(min=_NEGLIGIBLE))
        yield tiles, q / q.sum(axis=1, keepdims=True)


def _maximise(blocks: Blocks, assigned: Iterator[tuple[Array, Array]], prior: _Mixture, tau: float) -> _Mixture:
    of_ones, of_tiles, of_squares = Total(blocks), Total(blocks), Total(blocks)
    for tiles, q in assigned:
        of_ones.add(q.sum(axis=2, keepdims=True))
        of_tiles.add(q @ tiles)
        tiles *= tiles
        of_squares.add(q @ tiles)
    weights, sums, squares = of_ones.get(), of_tiles.get(), of_squares.get()  # Σq, Σqx and Σqx²

    # The paper's (Σqx² + τ(ε + m²)) / n - μ², as a sum of terms that rounding cannot make negative.
    counts, centres = weights + tau, sums / weights
    scatter = np.maximum(squares - sums * centres, 0)
    pull = tau * (prior.variances + weights / counts * (centres - prior.means) ** 2)
    return _Mixture(counts[:, 0] / counts.sum(), (sums + tau * prior.means) / counts, (scatter + pull) / counts)
