"""A synthetic study in a lake: bags with a planted signal, and a cohort with every kind of column."""

import csv

import numpy as np

import slidelake
from slidelake.lake.bags import Bag, Outcome, write_outcome
from slidelake.lake.records import SlideRecord
from tests.bags import feature_set, rows

DIMENSION = 8


def add_bags(lake, bags, name="s"):
    features = feature_set(lake, name)
    outcomes = [
        Outcome(SlideRecord(slide, "done", n_tiles=len(bag), tile_px=256), Bag(bag.astype(np.float32), None, 256))
        for slide, bag in bags.items()
    ]
    features.commit([write_outcome(features.tiles.location, features.slides_location, each) for each in outcomes])


def add_cohort(lake, table, name="c"):
    with (path := lake.parent / f"{name}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, table[0])
        writer.writeheader()
        writer.writerows(table)
    slidelake.cohort(path, name=name, lake=lake)


def planted(lake, patients=80):
    """Gives the bags and the cohort's rows. Every fourth patient has two slides, which look alike.

    Feature 0 of half the tiles shows `kind`, feature 1 `grade`, feature 2 the hazard and feature 3 the `hospital`.
    `age` adds to the hazard, `coin` is noise, and `by_hospital` is told by the hospital alone.
    """
    random, bags, table = np.random.default_rng(0), {}, []
    for number in range(patients):
        kind, grade, hospital = number % 2, number % 3, number // 2 % 10
        hazard, age, own = random.normal(), random.normal(), random.normal(size=DIMENSION) * 0.3
        time, followed = random.exponential(np.exp(-2 * hazard - 1.5 * age)), random.exponential(4)
        facts = {
            "case_id": f"p{number:03}",
            "kind": ("benign", "tumour")[kind],
            "grade": ("low", "mid", "high")[grade],
            "coin": random.integers(2),
            "hospital": f"h{hospital}",
            "by_hospital": hospital % 2,
            "months": round(min(time, followed) * 12, 3),
            "died": int(time <= followed),
            "alive": int(time > followed),
            "age": round(60 + 10 * age, 1),
            "sex": "FM"[random.integers(2)],
            "arm": "a" if number < 0.75 * patients else "b",
        }
        for letter in "ab"[: 1 + (number % 4 == 0)]:
            bag = random.normal(size=(random.integers(4, 30), DIMENSION)) + own
            bag[::2, 0] += 4 * kind
            bag[:, 1:4] += 2 * grade, hazard, 3 * hospital
            bags[f"s{number:03}{letter}"] = bag
            table.append({"slide_id": f"s{number:03}{letter}", **facts})
    add_bags(lake, bags)
    add_cohort(lake, table)
    return bags, table


def train(lake, **options):
    outcome = {} if "time" in options else {"label": "kind"}
    source = {} if "embeddings" in options else {"features": "s"}
    return slidelake.train(lake=lake, **{"cohort": "c", "model": "linear", "name": "m"} | source | outcome | options)


def predictions(lake, name="m"):
    return rows(lake, f"predictions/{name}")


def by_fold(lake, name="m"):
    found = predictions(lake, name)
    return [[row for row in found if row["fold"] == fold] for fold in sorted({row["fold"] for row in found})]


SURVIVAL = {"time": "months", "event": "died"}
