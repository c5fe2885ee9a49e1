"""Cox's proportional hazards with a ridge penalty: - the log partial likelihood + penalty / 2 x |weights|².

It is the model of scikit-survival's `CoxPHSurvivalAnalysis`, whose solver is too slow for hundreds of components.
Its `CoxnetSurvivalAnalysis` is quick, but oscillates on PANTHER's vectors and never converges.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from slidelake.arrays import Flags, Floats
from slidelake.models.heads.head import Training
from slidelake.models.heads.ridge import PENALTIES, RidgeSettings, path

if TYPE_CHECKING:
    from slidelake.evaluation.truth import Times

_UNTUNED_PENALTY = 1.0

Settings = RidgeSettings


@dataclass(frozen=True)
class Cox:
    weights: Floats
    """[F, 1]"""
    penalty: float

    def __call__(self, inputs: Floats) -> Floats:
        return inputs @ self.weights


def fit(training: "Training[Times]", settings: Settings) -> Cox:
    from slidelake.evaluation.hazards import PartialLikelihood

    components, truth = training.components, training.truth
    values, of_all = components.values, PartialLikelihood(truth)

    def weights_on(rows: Flags, penalties: Iterable[float]) -> Iterator[Floats]:
        return path(values[rows], 1, PartialLikelihood(truth[rows]), penalties, bias=False)

    def held_out(check: Flags) -> Iterator[float]:
        """What the held-out patients add to the loss of all, which is steady with few events (Verweij, 1993)."""
        of_rest = PartialLikelihood(truth[~check])
        for weights in weights_on(~check, PENALTIES):
            risks = values @ weights
            yield of_all(risks)[0] - of_rest(risks[~check])[0]

    penalty = settings.choose(list(map(held_out, training.checks)), _UNTUNED_PENALTY)
    [weights] = weights_on(training.fitted, [penalty])
    return Cox(components.to_inputs(weights), penalty)
