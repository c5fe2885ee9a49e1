"""The one loop that trains every bag model: AdamW, an average of the recent weights, and early stopping.

An epoch's randomness comes from the seed and its number alone, so a run that resumes ends as one that never stopped.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from slidelake.arrays import Floats, Ints
from slidelake.errors import StoppedError
from slidelake.models.mil.batches import Bags, Batch, Batcher, steps_of, tile_statistics
from slidelake.models.mil.kinds import module_of
from slidelake.models.mil.network import Network, Step
from slidelake.models.mil.objective import objective_of
from slidelake.models.mil.plan import Plan
from slidelake.models.team import Team

_LEAST_PATIENCE = 150  # steps
_LEAST_FALL = 0.05
_AVERAGED_EPOCHS = 2
_RAMP_STEPS = 30
_LARGEST_GRADIENT = 5.0
_HALF_PRECISION_FROM_TILES = 1000  # on a CPU, smaller products gain less than the casts cost


class _Whole(nn.Module):
    """The network, the clinical columns' weights and the adversary, with all their weights in one tensor.

    That makes the optimiser, the averaging and the exchange between workers one operation each.
    """

    def __init__(self, network: Network, plan: Plan, outputs: int, embedding: int) -> None:
        super().__init__()
        self.network = network
        self.clinical = nn.Parameter(torch.zeros(plan.clinical.shape[1], outputs))
        if plan.clinical_weights is not None:
            self.clinical.data += torch.tensor(plan.clinical_weights)
        self.adversary = None if plan.hidden is None else nn.Linear(embedding, int(plan.hidden.max()) + 1)

    def flatten(self) -> Tensor:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        flat = torch.cat([parameter.detach().flatten() for parameter in parameters])
        flat.grad, sizes = torch.zeros_like(flat), [parameter.numel() for parameter in parameters]
        for parameter, values, slopes in zip(parameters, flat.split(sizes), flat.grad.split(sizes), strict=True):
            parameter.data, parameter.grad = values.view(parameter.shape), slopes.view(parameter.shape)
        return flat


class Loop:
    def __init__(self, plan: Plan, bags: Bags, team: Team, device: str) -> None:
        self._plan, self._bags, self._team, self._device = plan, bags, team, device
        groups = np.zeros(len(plan.train), int) if plan.balanced is None else plan.balanced[plan.train]
        self._chances = 1 / np.bincount(groups)[groups]
        self._objective = objective_of(plan, self._chances, device)
        self._clinical = torch.tensor(plan.clinical, dtype=torch.float32, device=device)
        self._hidden = None if plan.hidden is None else torch.tensor(plan.hidden, device=device)
        self._outputs = sum(map(len, self._objective.offsets))
        start = plan.start
        self._mean, self._scale = (start.mean, start.scale) if start else tile_statistics(bags, plan.train, plan.seed)

        self._whole = self._build().to(device)
        self._averaged = deepcopy(self._whole).eval()
        self._weights, self._average = self._whole.flatten(), self._averaged.flatten()
        self._best = self._average.clone()
        self._optimiser = torch.optim.AdamW([self._weights], weight_decay=plan.loop.weight_decay, fused=True)
        self._batcher = Batcher(bags, self._mean, self._scale, self._whole.network.most_tiles, device)
        self._batch = max(team.size, plan.batch)
        self._steps = math.ceil(len(plan.train) / self._batch)
        self._halved = _has_bfloat16(device) and (device != "cpu" or bags.sizes.mean() >= _HALF_PRECISION_FROM_TILES)
        self.losses: list[tuple[float, float]] = []
        """Each epoch's, on the training and the held-out cases."""

    @property
    def epochs(self) -> int:
        return len(self.losses)

    @property
    def finished(self) -> bool:
        """Rare tiles can take many epochs to find. Until the training loss has fallen, nothing is overfitted."""
        patience = max(self._plan.loop.patience, math.ceil(_LEAST_PATIENCE / self._steps))
        trained = [loss for loss, _ in self.losses[self._whole.network.warm_up :]]
        has_learnt = bool(trained) and trained[0] - min(trained) >= min(_LEAST_FALL, trained[0] / 10)
        return self.epochs >= self._plan.most_epochs or (has_learnt and self.epochs - self._best_epoch() >= patience)

    def run_epoch(self) -> None:
        plan, epoch = self._plan, len(self.losses)
        random = np.random.default_rng([plan.seed, epoch])
        chances = self._chances / self._chances.sum()
        rows = plan.train if plan.balanced is None else random.choice(plan.train, len(plan.train), p=chances)
        steps = steps_of(rows, self._bags.sizes, self._batch, random)
        parts = [self._batcher.parts(step[self._team.rank :: self._team.size]) for step in steps]
        batches = self._batcher.batches((part for own in parts for part in own), int(random.integers(2**31)))
        total = torch.zeros(1, device=self._device)
        with self._seeded(int(random.integers(2**31)) + self._team.rank):
            for number, (step, own) in enumerate(zip(steps, parts, strict=True)):
                # Each case's newest risk, which the Cox loss remembers, and how many times it was computed.
                risks = torch.zeros(2, len(self._clinical), device=self._device) if plan.form == "cox" else None
                for _ in own:
                    total += self._learn(next(batches), len(step), epoch, risks)
                self._step(epoch * self._steps + number + 1, risks)
        self._team.add_up(total)
        for remembered in self._whole.buffers():  # all go on from what the first worker has, as after a restart
            self._team.add_up(remembered.mul_(self._team.rank == 0))

        held_out = math.nan
        if len(plan.val):
            val = torch.tensor(plan.val, device=self._device)
            logits = (
                self._vectors(plan.val)[:, -self._outputs :] + self._clinical[val] @ self._averaged.clinical.detach()
            )
            held_out = self._objective.held_out_loss(logits, val).item()
        if not self._average.isfinite().all():
            raise StoppedError(
                f"Training diverged in epoch {epoch + 1}. Try a lower rate, such as --set learning_rate=0.0001."
            )
        self.losses.append((total.item() / len(steps), held_out))
        if self._best_epoch() == epoch + 1:
            self._best.copy_(self._average)

    def result(self) -> dict[str, Tensor]:
        """For `Trained.of`."""
        self._average.copy_(self._best)
        network = self._averaged.network
        kept = {name: t for name, t in network.state_dict().items() if not name.startswith(network.for_training_only)}
        return _copies(
            {f"state.{name}": values for name, values in kept.items()}
            | {f"offset.{number}": offset for number, offset in enumerate(self._objective.offsets)}
            | {"mean": self._mean, "scale": self._scale, "clinical": self._averaged.clinical}
            | {
                "vectors": self._vectors(self._plan.wanted),
                "epoch": self._best_epoch(),
                "losses": np.array(self.losses),
            }
        )

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs, after an epoch."""
        moments = {f"adam.{name}": values for name, values in self._optimiser.state[self._weights].items()}
        return _copies(self._remembered() | moments | {"losses": np.array(self.losses)})

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, values in self._remembered().items():
            values.copy_(state[name])
        moments = {name[5:]: values.to(self._device) for name, values in state.items() if name.startswith("adam.")}
        self._optimiser.state[self._weights] = moments
        self.losses = [(trained, held_out) for trained, held_out in state["losses"].tolist()]

    def _remembered(self) -> dict[str, Tensor]:
        own = self._whole.state_dict(prefix="whole.") | self._objective.state_dict(prefix="objective.")
        return own | {"average": self._average, "best": self._best}

    def _build(self) -> _Whole:
        plan, features = self._plan, len(self._mean)
        with self._seeded(plan.seed):
            network = module_of(plan.kind).Model(features, self._outputs, plan.settings)
            if plan.start:
                own = network.state_dict()
                fitting = {
                    name: v for name, v in plan.start.state.items() if name in own and v.shape == own[name].shape
                }
                network.load_state_dict(own | {name: torch.tensor(values) for name, values in fitting.items()})
            with torch.no_grad():
                output = network.eval()(torch.zeros(1, 1, features), torch.ones(1, 1, dtype=torch.bool))
            self._embedding: int = output.embedding.shape[1]
            return _Whole(network.train(), plan, self._outputs, self._embedding)

    def _learn(self, batch: Batch, bags_in_step: int, epoch: int, risks: Tensor | None) -> Tensor:
        """Add the batch's part to the step's gradient, and give its part of the loss."""
        rows, whole = batch.rows, self._whole
        clinical = self._clinical[rows] @ whole.clinical
        step = Step(partial(self._loss, rows, clinical), self._objective.labels(rows), epoch)
        with torch.autocast(self._device, torch.bfloat16, enabled=self._halved):
            loss, output = whole.network.learn(batch.bags, batch.mask, step)
        total = loss
        if whole.adversary is not None and self._hidden is not None:
            # The adversary learns to tell the groups, and the network gets that gradient reversed.
            embedding = output.embedding.float()
            reversed_ = embedding.detach() - self._plan.loop.adversary_weight * (embedding - embedding.detach())
            guessed = whole.adversary(functional.layer_norm(reversed_, reversed_.shape[1:]))
            total = loss + functional.cross_entropy(
                guessed, self._hidden[rows], ignore_index=-1, reduction="sum"
            ) / len(rows)
        (total * len(rows) / bags_in_step).backward()
        if risks is not None:
            newest = (output.logits + clinical)[:, 0].detach().float()
            risks.index_add_(1, rows, torch.stack([newest, torch.ones_like(newest)]))
        return loss.detach() * len(rows) / bags_in_step

    def _loss(self, rows: Tensor, clinical: Tensor, logits: Tensor) -> Tensor:
        return self._objective.loss(logits.float() + clinical, rows)

    def _step(self, number: int, risks: Tensor | None) -> None:
        gradient = self._weights.grad
        assert gradient is not None
        self._team.add_up(gradient)
        gradient *= (_LARGEST_GRADIENT / gradient.norm()).clamp(max=1)
        rate = self._plan.loop.learning_rate or self._whole.network.learning_rate
        self._optimiser.param_groups[0]["lr"] = rate * min(1, number / _RAMP_STEPS)
        self._optimiser.step()
        gradient.zero_()
        self._whole.network.after_step()
        self._average.lerp_(self._weights, max(2 / (number + 1), 1 / (_AVERAGED_EPOCHS * self._steps)))
        if risks is not None:
            self._team.add_up(risks)
            remembered = self._objective.get_buffer("risks")
            remembered.copy_(torch.where(risks[1] > 0, risks[0] / risks[1], remembered))

    def _vectors(self, rows: Ints) -> Tensor:
        """[rows, H + K], by the averaged weights, as `TrainedNetwork` gives them."""
        distinct, places = np.unique(rows, return_inverse=True)
        known = torch.tensor(distinct, device=self._device)
        vectors = torch.zeros(len(distinct), self._embedding + self._outputs, device=self._device)
        parts = self._batcher.parts(distinct[self._team.rank :: self._team.size])
        with torch.no_grad():
            for batch in self._batcher.batches(parts, self._plan.seed):
                output = self._averaged.network(batch.bags, batch.mask)
                vectors[torch.searchsorted(known, batch.rows)] = torch.cat([output.embedding, output.logits], dim=1)
        self._team.add_up(vectors)
        return vectors[places]

    def _best_epoch(self) -> int:
        """Counting from 1. It is the latest while the network warms up, and if nothing is held out."""
        skipped: int = self._whole.network.warm_up
        held_out: Floats = np.array([loss for _, loss in self.losses[skipped:]])
        if not np.isfinite(held_out).any():
            return len(self.losses)
        return skipped + int(np.nanargmin(held_out)) + 1

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        with torch.random.fork_rng([torch.cuda.current_device()] if self._device == "cuda" else []):
            torch.manual_seed(seed)
            yield


def _copies(named: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: torch.as_tensor(values).detach().cpu().contiguous().clone() for name, values in named.items()}


def _has_bfloat16(device: str) -> bool:
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
