import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from slidelake.evaluation import splits

seeds = st.integers(0, 10**6)


def cohort(seed):
    random = np.random.default_rng(seed)
    patients = np.repeat(np.arange(60), random.integers(1, 4, 60))
    return random, patients, random.choice(3, 60, p=[0.6, 0.3, 0.1])[patients]


@given(seeds, st.integers(2, 10))
def test_patients_stay_whole_and_each_class_is_spread_evenly(seed, count):
    _, patients, codes = cohort(seed)
    dealt = splits.deal_patients(patients, codes, count, seed)
    assert len({*zip(patients, dealt, strict=True)}) == 60
    for code in np.unique(codes):
        assert np.ptp([len({*patients[(dealt == fold) & (codes == code)]}) for fold in range(count)]) <= 1
    assert (dealt == splits.deal_patients(patients, codes, count, seed)).all()
    assert (dealt != splits.deal_patients(patients, codes, count, seed + 1)).any()


@given(seeds)
def test_neither_a_site_nor_a_patient_who_moved_is_split(seed):
    random, patients, codes = cohort(seed)
    sites = random.integers(0, 12, 60)[patients]
    sites[random.integers(len(sites), size=3)] = random.integers(0, 12, 3)
    dealt = splits.deal_groups(splits.linked_groups(sites, patients), codes, 3, seed)
    for unit in (sites, patients):
        assert len({*zip(unit, dealt, strict=True)}) == len({*unit})
    assert {*dealt} == {0, 1, 2}


@given(seeds)
def test_leaks_leave_training_and_never_the_test(seed):
    random, patients, _ = cohort(seed)
    train, val, test = (np.sort(part) for part in np.array_split(random.permutation(len(patients)), 3))
    clean = splits.without_leaks(splits.Fold(train, test, val), patients)
    assert {*patients[clean.test]} == {*patients[test]}
    assert {*patients[clean.val]} == {*patients[val]} - {*patients[test]}
    assert {*patients[clean.train]} == {*patients[train]} - {*patients[val]} - {*patients[test]}


@given(seeds)
def test_shots_are_distinct_patients_of_each_class(seed):
    random, patients, codes = cohort(seed)
    fewest = min(len({*patients[codes == code]}) for code in {*codes})
    drawn = splits.draw_shots(patients, codes, fewest, random)
    assert len({*patients[drawn]}) == len(drawn) == fewest * len({*codes})
    assert splits.draw_shots(patients, codes, fewest + 1, random) is None
