"""A trained bag model, as a pooler."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from slidelake.arrays import Floats, Ints
from slidelake.models.mil.kinds import module_of
from slidelake.models.mil.network import Network, Output


@dataclass(frozen=True)
class TrainedNetwork:
    kind: str
    settings: dict[str, Any]
    outputs: int
    state: dict[str, Floats]
    mean: Floats
    """[D]: with `scale`, what standardises a tile."""
    scale: Floats
    seed: int
    """It chooses the tiles of a bag that is over the network's cap."""

    def __call__(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [H + K]: the slide's embedding, then its logits."""
        output = self._run(bag[samples(len(bag), self.most_tiles, self.seed)[0]], device)
        return torch.cat([output.embedding[0], output.logits[0]]).cpu().numpy()

    def attention(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [1, N], or [K, N] with a branch for each output. Each row sums to 1.

        A bag over the cap is seen in several samples, so that every tile has a value.
        """
        weights: Floats = np.zeros(0)
        for rows in reversed(samples(len(bag), self.most_tiles, self.seed)):
            own = self._run(bag[rows], device).attention[0].cpu().numpy()
            weights = weights if weights.size else np.zeros((len(own), len(bag)), np.float32)
            weights[:, rows] = own
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    @property
    def further_modules(self) -> list[str]:
        """What it imports by name."""
        return [module_of(self.kind).__name__]

    @property
    def most_tiles(self) -> int | None:
        return self._network("cpu").most_tiles

    def without_outputs(self) -> "TrainedNetwork":
        """To start training for another outcome from."""
        return replace(self, state={k: v for k, v in self.state.items() if not re.search("classifier|_fc2", k)})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_built"}

    def _run(self, bag: Floats, device: str) -> Output:
        tiles = torch.from_numpy((np.asarray(bag, np.float32) - self.mean) * self.scale).to(device)[None]
        with torch.inference_mode():
            output: Output = self._network(device)(tiles, torch.ones(tiles.shape[:2], dtype=torch.bool, device=device))
        return output

    def _network(self, device: str) -> Network:
        built: dict[str, Network] = vars(self).setdefault("_built", {})
        if device not in built:
            module = module_of(self.kind)
            with torch.random.fork_rng([]):
                network = module.Model(len(self.mean), self.outputs, module.Settings(**self.settings))
            spare = {k: v for k, v in network.state_dict().items() if k.startswith(network.for_training_only)}
            network.load_state_dict(spare | {name: torch.tensor(values) for name, values in self.state.items()})
            built[device] = network.to(device).eval()
        return built[device]


def samples(tiles: int, most: int | None, seed: int) -> list[Ints | slice]:
    """Samples of `most` tiles, each in the bag's order, that cover it. A prediction comes from the first."""
    if most is None or tiles <= most:
        return [slice(None)]
    order = np.random.default_rng(seed).permutation(tiles)
    return [np.sort(order[min(start, tiles - most) :][:most]) for start in range(0, tiles, most)]
