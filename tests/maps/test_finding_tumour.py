import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import slidelake
from tests.mapped import rasterised
from tests.mosaics import TILE, assemble, write_cohort


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_from_pixels_to_a_prediction_attention_finds_tumour_in_2_percent_of_the_tiles(tmp_path, lake, cluster):
    training, tested = assemble(tmp_path / "training", 60, tested=False), assemble(tmp_path / "new", 12, tested=True)
    slidelake.extract(tmp_path / "training", encoder="dinov2-small", name="s", lake=lake)
    slidelake.cohort(write_cohort(tmp_path / "cohort.csv", training), name="c", lake=lake)
    slidelake.train(features="s", cohort="c", label="label", model="abmil", name="m", lake=lake)
    features = slidelake.predict("m", tmp_path / "new", name="p", lake=lake).features
    rows = slidelake.sql("SELECT slide_id, probabilities['tumour'] AS p FROM predictions.p", lake=lake).to_pylist()
    predicted = {row["slide_id"]: row["p"] for row in rows}
    slide_auc = roc_auc_score([m.tumour.any() for m in tested], [predicted[m.path.stem] for m in tested])

    positive = [mosaic for mosaic in tested if mosaic.tumour.any()]
    maps = slidelake.map(
        [m.path.stem for m in positive], features=features, model="m", out=tmp_path / "maps", lake=lake
    )
    tile_aucs, found = [], []
    for mosaic, drawn in zip(positive, maps.maps, strict=True):
        assert drawn.answers["label"]["probability_tumour"] == pytest.approx(predicted[drawn.slide_id], abs=1e-4)
        attention = rasterised(drawn.geojson, "Attention", mosaic.tumour.shape, TILE)
        encoded = ~np.isnan(attention)
        tile_aucs.append(roc_auc_score(mosaic.tumour[encoded], attention[encoded]))
        found.append(mosaic.tumour.flat[np.nanargmax(attention)])

    print(f"Slide AUC {slide_auc:.3f}, tile AUC {np.mean(tile_aucs):.3f}, top tile tumour in {sum(found)}/{len(found)}")
    assert slide_auc >= 0.9
    assert np.mean(tile_aucs) >= 0.95
    assert np.mean(found) >= 0.8
