"""CLAM with a single branch: one attention serves every output."""

from torch import Tensor, nn

from slidelake.models.mil.clam import Clam, ClamSettings

Settings = ClamSettings


class Model(Clam):
    def __init__(self, features: int, outputs: int, settings: Settings) -> None:
        super().__init__(features, outputs, settings, branches=1)
        self.classifiers = nn.Linear(settings.hidden, outputs)

    def classify(self, pooled: Tensor) -> Tensor:
        logits: Tensor = self.classifiers(pooled[:, 0])
        return logits
