"""CLAM with multiple branches: each output has its own attention and its own classifier."""

from torch import Tensor, nn

from slidelake.models.mil.clam import Clam, ClamSettings, stacked

Settings = ClamSettings


class Model(Clam):
    def __init__(self, features: int, outputs: int, settings: Settings) -> None:
        super().__init__(features, outputs, settings, branches=outputs)
        self.classifiers = nn.ModuleList(nn.Linear(settings.hidden, 1) for _ in range(outputs))

    def classify(self, pooled: Tensor) -> Tensor:
        weight, bias = stacked(self.classifiers)
        return (pooled * weight[:, 0]).sum(dim=-1) + bias[:, 0]
