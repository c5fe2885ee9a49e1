"""What a model makes of one slide: its answer, and the layers to draw."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from slidelake.arrays import Floats
from slidelake.errors import RefusedError, SlideError
from slidelake.maps.assignment import Assignment, distances
from slidelake.maps.attention import Attention
from slidelake.maps.layer import Layer
from slidelake.models.outcomes import Classes
from slidelake.models.pooling.pooler import PrototypePooler
from slidelake.models.slide_model import SlideModel

if TYPE_CHECKING:
    from slidelake.models.mil.trained import TrainedNetwork

Answers = dict[str, dict[str, Any]]
"""For each outcome, the columns of a served prediction."""

_MOST_BRANCHES_DRAWN = 8


def check_can_map(name: str, model: SlideModel) -> None:
    if not isinstance(model.pooler, PrototypePooler) and not hasattr(model.pooler, "attention"):
        cause = "takes the mean of a slide's tiles, so each counts the same" if model.pooler else "never sees tiles"
        raise RefusedError(
            f"The model {name!r} {cause}, and there is nothing to map. Give one with attention, as from "
            "`train --model abmil`, or with prototypes, as from `pretrain panther`."
        )


def answers_of(model: SlideModel, bag: Floats) -> Answers:
    """Empty if the model only pools, or needs clinical columns too."""
    if not model.predictor or model.covariates:
        return {}
    assert model.pooler
    scores = model.predictor.scores(_finite(model.pooler(bag))[None], {})
    return {
        outcome.name: {column: values[0] for column, values in outcome.answer(own).items()}
        for outcome, own in zip(model.predictor.outcomes, scores, strict=True)
    }


def layers_of(model: SlideModel, bag: Floats, answers: Answers, names: Mapping[int, str]) -> list[Layer]:
    """Where there is a branch for each class, the predicted one's comes first."""
    if isinstance(model.pooler, PrototypePooler):
        return [Assignment(model.pooler, _finite(model.pooler.assign(bag)), distances(model.pooler, bag), names)]
    weights = _finite(cast("TrainedNetwork", model.pooler).attention(bag)).astype(float) * len(bag)
    subjects = _subjects(model, len(weights))
    titles = [f"Attention for {subject}" for subject in subjects] if len(weights) > 1 else ["Attention"]
    predicted = {answer.get("prediction") for answer in answers.values()}
    order = sorted(range(len(titles)), key=lambda branch: subjects[branch] not in predicted)
    branches = dict(zip(titles, weights, strict=True))
    return [Attention(branches, titles[branch]) for branch in order[:_MOST_BRANCHES_DRAWN]]


def _subjects(model: SlideModel, branches: int) -> list[str]:
    """What each of a network's outputs is about."""
    outcomes = [o for o in (model.predictor.outcomes if model.predictor else []) if isinstance(o, Classes)]
    classes = [f"{o.name} {name}" if len(outcomes) > 1 else name for o in outcomes for name in o.classes]
    return classes if len(classes) == branches else [f"output {number + 1}" for number in range(branches)]


def _finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise SlideError("Its features are damaged, or too large for this model. Extract or ingest the slide again.")
    return values
