"""The QC page, in a real browser where one is needed."""

import html
import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import slidelake
from slidelake.reports.contact_sheet import Card, render_contact_sheet
from slidelake.slides.synthetic import paint_tissue, write_svs
from tests.bags import feature_set, written
from tests.data import need
from tests.files import plan

HOSTILE = '</script><img src=x onerror="document.title=1"> <!-- $name ${data} & "it\'s"'
ORDINARY = Card("slide", "done", None, 5000, 0, 0.25, "file", 80.0, 0.0, None)


def embedded(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def test_failures_and_outliers_come_first():
    cards = [replace(ORDINARY, slide_id=f"a{n}", n_tiles=3000 + 300 * n) for n in range(20)]
    cards += [
        replace(ORDINARY, slide_id="w tiny", n_tiles=20),
        replace(ORDINARY, slide_id="x inky and damaged", ink_mm2=30.0, n_unreadable=2),
        replace(ORDINARY, slide_id="y", status="empty", n_tiles=0),
        replace(ORDINARY, slide_id="z", status="failed", error="No resolution"),
    ]
    notes = [slide["notes"] for slide in embedded(render_contact_sheet("s", "", cards))]
    flagged = [
        ["No resolution"],
        ["No tissue found"],
        ["2 damaged tiles left out", "Much ink"],
        ["Unusually few tiles"],
    ]
    assert notes == flagged + [[]] * 20


def test_the_picture_draws_tiles_on_the_tissue_and_nothing_on_the_glass(tmp_path):
    pixels = np.full((3000, 6000, 3), 243, np.uint8)
    pixels[:, 3000:] = paint_tissue(3000, 3000, mpp=0.5, seed=0)
    picture = np.asarray(Image.open(io.BytesIO(plan(write_svs(tmp_path / "a.svs", pixels, mpp=0.5)).preview)))
    red, green, blue = picture.astype(int).transpose(2, 0, 1)
    for drawn in (blue > red + 30, green > red + 30):
        assert drawn[:, 200:].sum() > 200
        assert not drawn[:, :200].any()


@pytest.mark.service
def test_a_browser_shows_users_text_as_text_and_one_page_of_5000_slides(tmp_path, lake):
    browser = need(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    features = feature_set(lake)
    slides = [written(features, HOSTILE, 0, error=HOSTILE)]
    features.commit(slides + [written(features, f"s{n}", 0, status="empty", error=None) for n in range(4999)])
    slidelake.status("s", html=tmp_path / "qc.html", lake=lake)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    flags += ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/user"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    page = subprocess.check_output([browser, *flags, "--dump-dom", (tmp_path / "qc.html").as_uri()], text=True)
    titles = [html.unescape(title) for title in re.findall("<h2>(.*?)</h2>", page)]
    assert (len(titles), titles[0]) == (120, HOSTILE)
    assert "1 to 120 of 5000" in page
    assert "<img" not in page
