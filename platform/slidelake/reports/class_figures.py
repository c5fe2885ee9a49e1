"""Figures of predicted classes."""

from collections.abc import Mapping, Sequence

import numpy as np

from slidelake.arrays import Floats
from slidelake.evaluation.classification import Classified
from slidelake.evaluation.concordance import known_mean, ratio
from slidelake.reports.figures import COLOURS, FAINT, Picture, colour, drawing, short
from slidelake.reports.training import FewShot

_MOST_NUMBERED = 12  # classes
_CASES_PER_BIN = 15


def roc(folds: Sequence[Classified]) -> Picture:
    from sklearn.metrics import roc_curve

    classes, grid = folds[0].truth.classes, np.linspace(0, 1, 401)
    binary = len(classes) == 2
    subject = f"Detecting {classes[1]}" if binary else "Each class against the rest"
    caption = f"{subject}: the mean over folds" + ", and each fold faintly" * binary if len(folds) > 1 else subject
    with drawing(picture := Picture("ROC", f"{caption}.")) as axes:
        for code in range(binary, len(classes)):
            curves = [
                roc_curve(fold.truth.codes == code, fold.probabilities[:, code])[:2]
                for fold in folds
                if 0 < (fold.truth.codes == code).sum() < len(fold.rows)
            ]
            heights = [np.interp(grid, *curve) for curve in curves]
            for height in heights if binary else []:
                axes.plot([0, *grid], [0, *height], color=COLOURS[0], alpha=0.25, linewidth=0.8)
            if heights:
                mean = [0, *np.mean(heights, axis=0)]
                axes.plot([0, *grid], mean, color=colour(code - binary), label=short(classes[code]))
        axes.plot([0, 1], [0, 1], ":", color=FAINT)
        axes.set(xlabel="1 - specificity", ylabel="Sensitivity", aspect="equal")
        if not binary and len(classes) <= len(COLOURS) and axes.get_legend_handles_labels()[0]:
            axes.legend(loc="lower right")
    return picture


def confusion(folds: Sequence[Classified]) -> Picture:
    names = list(map(short, folds[0].truth.classes))
    counts = np.sum([fold.confusion(np.ones((len(fold.rows), 1)))[..., 0] for fold in folds], axis=0)
    shares = np.nan_to_num(ratio(counts, counts.sum(axis=1, keepdims=True)))
    side = min(12.0, max(3.6, 0.25 * len(names)))
    with drawing(
        picture := Picture("Confusion", "Slides, shaded by their share of the true class."), side, side
    ) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        for (row, column), number in np.ndenumerate(counts) if len(names) <= _MOST_NUMBERED else []:
            ink = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{number:,.0f}", ha="center", va="center", color=ink)
        slanted = sum(map(len, names)) > 36
        axes.set_xticks(range(len(names)), names, rotation=45 * slanted, ha="right" if slanted else "center")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Predicted", ylabel="True")
        axes.spines[:].set_visible(False)
    return picture


def calibration(folds: Sequence[Classified]) -> Picture:
    from scipy.stats import beta

    classes = folds[0].truth.classes
    probabilities, codes = (
        np.concatenate([f.probabilities for f in folds]),
        np.concatenate([f.truth.codes for f in folds]),
    )
    about = np.ones_like(codes) if len(classes) == 2 else probabilities.argmax(axis=1)
    stated, happened = probabilities[np.arange(len(codes)), about], codes == about
    edges = np.quantile(stated, np.linspace(0, 1, 1 + min(10, max(2, len(codes) // _CASES_PER_BIN)))[1:-1])
    bins = np.unique(np.searchsorted(edges, stated), return_inverse=True)[1]
    sizes, hits = np.bincount(bins), np.bincount(bins, happened)
    bounds = beta.ppf([[0.025], [0.975]], hits + 0.5, sizes - hits + 0.5)
    subject = classes[1] if len(classes) == 2 else "the likeliest class"
    caption = f"The probability of {subject}, in bins of about equal size, with 95% intervals."
    return calibration_points(np.bincount(bins, stated) / sizes, hits / sizes, bounds, caption)


def calibration_points(stated: Floats, observed: Floats, bounds: Floats, caption: str) -> Picture:
    with drawing(picture := Picture("Calibration", caption)) as axes:
        axes.plot([0, 1], [0, 1], ":", color=FAINT)
        axes.vlines(stated, *bounds, color=COLOURS[0], alpha=0.4)
        axes.plot(stated, observed, "o-", color=COLOURS[0], markersize=4)
        axes.set(xlabel="Predicted", ylabel="Observed", aspect="equal")
    return picture


def few_shots(points: Sequence[FewShot], folds: Sequence[Classified]) -> Picture:
    everyone = known_mean(np.stack([fold.auc(np.ones((len(fold.rows), 1))) for fold in folds]))[0]
    shots = [point.shots for point in points]
    with drawing(picture := Picture("Few shots", "The mean and standard deviation over draws.")) as axes:
        aucs, deviations = [point.auc for point in points], [point.auc_deviation for point in points]
        axes.errorbar(shots, aucs, deviations, fmt="o-", color=COLOURS[0], markersize=4, capsize=3)
        axes.axhline(everyone, linestyle="--", color=FAINT, label="All training patients")
        axes.set(xscale="log", xlabel="Training patients of each class", ylabel="AUC")
        axes.set_xticks(shots, map(str, shots))
        axes.minorticks_off()
        axes.legend(loc="lower right")
    return picture


def training_curves(losses: Sequence[Floats]) -> Picture:
    """`losses` hold [epochs, 2] for each fold."""
    caption = "Each fold's losses. A dot marks the lowest held-out one."
    with drawing(picture := Picture("Training", caption)) as axes:
        for fold, own in enumerate(losses):
            for column, name in enumerate(("Training", "Held out")):
                label = None if fold or np.isnan(own[:, column]).all() else name
                axes.plot(1 + np.arange(len(own)), own[:, column], color=COLOURS[column], linewidth=0.9, label=label)
            if np.isfinite(own[:, 1]).any():
                axes.plot(1 + np.nanargmin(own[:, 1]), np.nanmin(own[:, 1]), "o", color=COLOURS[1], markersize=4)
        axes.set(xlabel="Epoch", ylabel="Loss")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend()
    return picture


def prototype_shares(shares: dict[str, Floats], by: str, names: Mapping[int, str]) -> Picture:
    """`shares` holds [cases, C] for each group. `names` are those that the user gave to prototypes."""
    shares = {name: own for name, own in shares.items() if len(own)}
    count, width = next(iter(shares.values())).shape[1], 0.8 / len(shares)
    caption = f"The mean share of each of the final model's prototypes by {by}, with its standard error."
    with drawing(picture := Picture("Prototype shares", caption), 8.6, 2.8) as axes:
        for number, (name, own) in enumerate(shares.items()):
            places = np.arange(count) + (number + 0.5) * width - 0.4
            errors = own.std(axis=0) / np.sqrt(len(own))
            axes.bar(
                places, own.mean(axis=0), width, yerr=errors, color=colour(number), ecolor=FAINT, label=short(name)
            )
        axes.set(xlabel="Prototype", ylabel="Share of tiles", xticks=range(0, count, 1 + count // 33))
        if names:
            ticks = sorted({*range(0, count, 1 + count // 33), *names})
            labels = [f"{tick} {short(names.get(tick, ''))}".strip() for tick in ticks]
            axes.set_xticks(ticks, labels, rotation=45, ha="right", rotation_mode="anchor")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return picture
