"""One slide's three files: the picture, the page and the GeoJSON."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from slidelake import storage
from slidelake.lake.bags import read_embeddings
from slidelake.lake.cohorts.ids import patient_of
from slidelake.lake.foreign.file_names import file_stems, plain_name
from slidelake.maps.frame import Frame
from slidelake.maps.gallery import Strip, as_jpeg, read_gallery
from slidelake.maps.geojson import write_geojson
from slidelake.maps.picture import draw_map
from slidelake.maps.placing import Placed, Placer
from slidelake.maps.reading import answers_of, layers_of
from slidelake.registry.registry import Registered
from slidelake.reports.figures import Picture
from slidelake.reports.mapping import SlideMap, in_words
from slidelake.reports.pages import render
from slidelake.reports.terminal import count


def map_stems(slide_ids: Collection[str]) -> dict[str, str]:
    """Maps are passed on to other systems, so only ids that suit any disk or shell stay as they are.

    `.map` keeps the files from replacing a slide, or its annotations, that has the same name.
    """
    return {
        slide_id: f"{stem if re.fullmatch(r'[A-Za-z0-9][A-Za-z0-9_. -]*', stem) else plain_name(slide_id)}.map"
        for slide_id, stem in file_stems(slide_ids).items()
    }


@dataclass(frozen=True)
class Mapper:
    registered: Registered
    placer: Placer
    names: Mapping[int, str]

    @property
    def made_by(self) -> str:
        return f"{self.registered.name}, version {self.registered.version}"

    def write(self, slide: Placed, stem: str) -> SlideMap:
        """`stem` is the files' location, less their extensions."""
        model, features = self.registered.model, self.placer.features
        corners, bag = self.placer.corners(slide.slide_id), read_embeddings(features.tiles.location, slide.file)
        with np.errstate(all="ignore"):
            answers = answers_of(model, bag)
            layers = layers_of(model, bag, answers, self.names)
        del bag
        with slide.opened() as reader:
            frame = Frame.around(corners, slide.tile_px, reader)
            ground, origin = (frame.read(reader), reader.origin) if reader else (None, (0, 0))
            galleries = [
                [
                    Strip(
                        picks.title,
                        picks.colour,
                        read_gallery(reader, features.recipe, slide.tile_px, corners[picks.rows], picks.captions),
                    )
                    for picks in layer.picks()
                ]
                for layer in layers
            ]
        if slide.source:
            slide.source.check_unchanged()

        remarks = [*in_words(answers)[:1], *["no slide file"] * (not ground)]
        pictures = [
            draw_map(layer, slide, corners, frame, ground, "  ·  ".join([f"{layer.title} by {self.made_by}", *remarks]))
            for layer in layers
        ]
        with storage.writing(f"{stem}.png") as file:
            pictures[0].save(file, "PNG", compress_level=3)
        with storage.writing(f"{stem}.geojson") as file:
            objects = write_geojson(file, layers[0].classed(), corners, slide.tile_px, origin)
        notes = [*slide.notes, *self._doubts(slide.slide_id)]
        notes += ["There are so many tiles that the GeoJSON joins like ones along each row."] * (objects < len(corners))
        sections = [
            (Picture(layer.title, layer.caption, as_jpeg(picture)), strips)
            for layer, picture, strips in zip(layers, pictures, galleries, strict=True)
        ]
        page = render(
            "map_page.html",
            slide=slide,
            made_by=self.made_by,
            features=features.name,
            tiles=count(len(corners), "tile"),
            answers=in_words(answers),
            notes=notes,
            sections=sections,
        )
        storage.write_bytes(f"{stem}.html", page.encode())
        return SlideMap(
            slide_id=slide.slide_id,
            shows=layers[0].title,
            tiles=len(corners),
            source=slide.source.location if slide.source else None,
            answers=answers,
            png=f"{stem}.png",
            page=f"{stem}.html",
            geojson=f"{stem}.geojson",
            notes=notes,
        )

    def _doubts(self, slide_id: str) -> list[str]:
        model = self.registered.model
        if model.covariates:
            return ["The model needs clinical columns too, so its answer is not shown. `predict --cohort` gives it."]
        if model.predictor and model.seen.has([slide_id], [patient_of(slide_id, None) or slide_id])[0]:
            return ["The model was fitted on this slide or its patient, so its answer here is no test of it."]
        return []
