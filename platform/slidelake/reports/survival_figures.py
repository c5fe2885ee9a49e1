"""Figures of predicted risks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sksurv.nonparametric import kaplan_meier_estimator

from slidelake.arrays import Floats, Ints
from slidelake.evaluation.hazards import hazard_ratio, log_rank
from slidelake.evaluation.survival import Ranked
from slidelake.evaluation.truth import Times
from slidelake.reports.class_figures import calibration_points
from slidelake.reports.figures import COLOURS, Picture, drawing, short

_EVENTS_PER_BIN = 15


@dataclass(frozen=True)
class Patients:
    """Each scored patient once, from the first fold that tests them."""

    rows: Ints
    truth: Times
    risks: Floats
    deviations: Floats
    """Risks in standard deviations of their fold, which makes folds comparable."""
    survival: Floats
    horizon: float

    @classmethod
    def of(cls, folds: Sequence[Ranked]) -> "Patients":
        rows, first = np.unique(np.concatenate([fold.rows for fold in folds]), return_index=True)
        each = [
            (f.truth.times, f.truth.events, f.risks, (f.risks - f.risks.mean()) / (f.risks.std() or 1), f.survival)
            for f in folds
        ]
        times, events, risks, deviations, survival = (
            np.concatenate(values)[first] for values in zip(*each, strict=True)
        )
        return cls(rows, Times(folds[0].truth.name, times, events), risks, deviations, survival, folds[0].horizon)


def kaplan_meier(patients: Patients) -> Picture:
    truth, high = patients.truth, patients.risks > 0
    p = log_rank(truth, high)
    caption = (
        "High is above the median risk of the fold's training patients. "
        f"Log-rank p: {'undefined' if p is None else f'{p:.2g}'}. "
        f"Hazard ratio, high to low: {hazard_ratio(truth, high.astype(float)) or 'unbounded'}; "
        f"for each standard deviation of risk: {hazard_ratio(truth, patients.deviations) or 'unbounded'}."
    )
    with drawing(picture := Picture("Kaplan-Meier by risk group", caption), 5.4) as axes:
        axes.set(xlim=(0, truth.times.max() * 1.02 or 1), ylim=(0, 1.03), xlabel=short(truth.name), ylabel="Event-free")
        ticks = [tick for tick in axes.get_xticks() if tick <= truth.times.max()]
        under = {"transform": axes.get_xaxis_transform(), "va": "top"}
        axes.text(-0.06, -0.2, "At risk", ha="right", va="top", transform=axes.transAxes)
        for number, (name, group) in enumerate((("Low", truth[~high]), ("High", truth[high]))):
            if not len(group.times):
                continue
            times, chances, bounds = _curve(group)
            label = f"{name} risk: {len(group.times):,} patients, {group.events.sum():,} events"
            axes.step(times, chances, where="post", color=COLOURS[number], label=label)
            axes.fill_between(times, *bounds, step="post", color=COLOURS[number], alpha=0.15, linewidth=0)
            lost = np.unique(group.times[~group.events])[:: 1 + len(group.times) // 1000]
            axes.plot(
                lost, chances[np.searchsorted(times, lost, "right") - 1], "|", color=COLOURS[number], markersize=4
            )
            for tick in ticks:
                at_risk = f"{(group.times >= tick).sum():,}"
                axes.text(tick, -0.2 - 0.07 * number, at_risk, ha="center", color=COLOURS[number], **under)
        axes.legend(loc="lower left")
    return picture


def calibration(patients: Patients) -> Picture:
    truth, horizon = patients.truth, patients.horizon
    bins = min(5, max(1, int((truth.events & (truth.times <= horizon)).sum()) // _EVENTS_PER_BIN), len(truth.times))
    points = []
    for rows in np.array_split(np.argsort(patients.survival), bins):
        times, chances, bounds = _curve(truth[rows])
        at = np.searchsorted(times, horizon, "right") - 1
        followed = horizon <= times[-1] or chances[-1] == 0
        points += [(patients.survival[rows].mean(), chances[at], *bounds[:, at])] * bool(followed)
    columns = np.reshape(points, (-1, 4)).T
    caption = f"The chance of no event by {truth.name} = {horizon:g}, against Kaplan-Meier's, with 95% intervals."
    return calibration_points(columns[0], columns[1], columns[2:], caption)


def _curve(truth: Times) -> tuple[Floats, Floats, Floats]:
    """From time 0, with its 95% band [2, times]."""
    times, chances, bounds = kaplan_meier_estimator(truth.events, truth.times, conf_type="log-log")
    return np.append(0, times), np.append(1, chances), np.hstack([np.ones((2, 1)), bounds])
