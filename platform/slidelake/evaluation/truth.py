"""What is known of each case: its class, or its time to an event."""

from dataclasses import dataclass, replace

import numpy as np

from slidelake.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Labels:
    name: str
    classes: list[str]
    codes: Ints
    """[S]: places in `classes`, and -1 where the label is missing."""

    def __getitem__(self, rows: Ints | Flags) -> "Labels":
        return replace(self, codes=self.codes[rows])

    @property
    def known(self) -> Flags:
        return self.codes >= 0

    @property
    def strata(self) -> Ints:
        return self.codes + 1


@dataclass(frozen=True)
class Times:
    name: str
    times: Floats
    events: Flags
    """False where the patient was censored."""
    event_column: str = ""
    event_means_censored: bool = False

    def __getitem__(self, rows: Ints | Flags) -> "Times":
        return replace(self, times=self.times[rows], events=self.events[rows])

    @property
    def known(self) -> Flags:
        return np.ones(len(self.times), bool)

    @property
    def strata(self) -> Ints:
        return self.events.astype(int)


Truth = Labels | Times
