"""`train` at its defaults on the real TCGA bags, as whole commands: the mean score of three seeds, and the time.

`python -m tests.benchmarks.studies KIND...` takes only those models.
"""

import sys
import tempfile
import time

import numpy as np

from slidelake.evaluation.splits import inner_checks
from slidelake.evaluation.truth import Labels
from slidelake.models.heads import linear, ridge
from slidelake.models.heads.head import Training
from slidelake.models.inputs import Scaler
from slidelake.models.mil.kinds import BAG_KINDS
from tests.benchmarks.commands import slidelake
from tests.data import DATA

TCGA = DATA / "tcga"
LUNG, KIDNEY = (("--cohort", name, "--label", "oncotree_code") for name in ("lung", "kidney"))
KIRC = (
    "--cohort",
    "kidney",
    "--where",
    "oncotree_code = 'CCRCC'",
    "--time",
    "survival_months",
    "--censored",
    "censorship",
)
STUDIES = {"lung": LUNG, "kidney": KIDNEY, "KIRC": KIRC}
STUDIES["lung, the authors' folds"] = (*LUNG, "--splits", TCGA / "splits/lung", "--keep-leaks")
RUNS = [
    *(
        (kind, pool, study)
        for kind in ("linear", "mlp")
        for pool in ("mean", "panther")
        for study in ("lung", "kidney")
    ),
    *(("cox", pool, "KIRC") for pool in ("mean", "panther")),
    *((kind, None, study) for kind in BAG_KINDS for study in ("lung", "kidney")),
    ("abmil", None, "KIRC"),
    ("hipt", None, "lung, the authors' folds"),
]


def wide_head(cases=100, width=32_784):
    """One tuned fit on synthetic vectors as long as PANTHER's, beside scikit-learn's over the same penalties."""
    from sklearn.linear_model import LogisticRegressionCV

    random, codes, everyone = np.random.default_rng(0), np.arange(cases) % 2, np.ones(cases, bool)
    factors = random.normal(size=(cases, 30)) + np.outer(codes, random.normal(size=30)) * 0.4
    values = (factors @ random.normal(size=(30, width)) + 3 * random.normal(size=(cases, width))).astype(np.float32)
    values, checks = Scaler.fit(values, each_feature=True)(values), inner_checks(np.arange(cases), codes, 0)
    started = time.perf_counter()
    training = Training(ridge.Rotation(values, 0), everyone, Labels("y", ["a", "b"], codes), everyone, checks, 0)
    linear.fit(training, linear.Settings())
    ours, parts = time.perf_counter() - started, [(np.flatnonzero(~c), np.flatnonzero(c)) for c in checks]
    settings = {"scoring": "neg_log_loss", "l1_ratios": (0,), "use_legacy_attributes": False, "max_iter": 500}
    LogisticRegressionCV(Cs=2 / ridge.PENALTIES, cv=parts, **settings).fit(values, codes)
    theirs = time.perf_counter() - started - ours
    print(f"linear, {cases} x {width:,}: {ours:.2f} s; LogisticRegressionCV {theirs:.1f} s; {theirs / ours:.0f}x")


def run(kinds=()):
    if not kinds or "linear" in kinds:
        for cases in (100, 100, 800):  # the first loads the libraries
            wide_head(cases)
    with tempfile.TemporaryDirectory() as lake:
        slidelake("ingest", TCGA / "bags", "--name", "s", "--lake", lake)
        for name in ("lung", "kidney"):
            slidelake("cohort", TCGA / f"labels/tcga_{name}_subset.csv.zip", "--name", name, "--lake", lake)
        for kind, pool, study in (each for each in RUNS if not kinds or each[0] in kinds):
            words = ("--features", "s", "--model", kind, *STUDIES[study], *(("--pool", pool) if pool else ()))
            done = [slidelake("train", *words, "--name", "m", "--seed", seed, "--lake", lake) for seed in range(3)]
            scores = np.array([[next(iter(e["metrics"].values()))["value"] for e in v["evaluations"]] for _, v in done])
            by_site = f", by site {scores[:, 1].mean():.3f}" if scores.shape[1] > 1 else ""
            figures = f"{scores[:, 0].mean():.4f} {scores[:, 0].round(3)}{by_site}"
            print(f"{kind} {pool or ''} on {study}: {figures}, {np.median([s for s, _ in done]):.0f} s", flush=True)


if __name__ == "__main__":
    run(sys.argv[1:])
