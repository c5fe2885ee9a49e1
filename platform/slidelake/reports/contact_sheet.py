"""The QC page: a self-contained contact sheet of a set's slides, those that need a look first."""

import base64
import html
import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from string import Template

import numpy as np

# A robust z-score past this makes a slide an outlier (Iglewicz and Hoaglin's rule).
_OUTLIER_SCORE = 3.5
_FEWEST_FOR_OUTLIERS = 8
_MUCH_INK = 0.1
_STATUS_RANK = {"failed": 0, "empty": 1, "done": 2}


@dataclass(frozen=True)
class Card:
    slide_id: str
    status: str
    error: str | None
    n_tiles: int
    n_unreadable: int
    mpp: float | None
    mpp_source: str | None
    tissue_mm2: float | None
    ink_mm2: float | None
    picture: bytes | None


def render_contact_sheet(name: str, subtitle: str, cards: Sequence[Card]) -> str:
    """The page draws 120 cards at a time from embedded data, so its size hardly affects its speed."""
    flags = _flags(cards)
    order = sorted(cards, key=lambda card: (_STATUS_RANK[card.status], -len(flags[card.slide_id]), card.slide_id))
    data = [
        {
            "id": card.slide_id,
            "status": card.status,
            "facts": _facts(card),
            "notes": [card.error] if card.error else flags[card.slide_id],
            "picture": base64.b64encode(card.picture).decode() if card.picture else None,
        }
        for card in order
    ]
    return Template(files(__package__).joinpath("contact_sheet.html").read_text()).substitute(
        name=html.escape(name),
        subtitle=html.escape(subtitle),
        data=json.dumps(data).replace("<", "\\u003c"),  # so that no text can close the script element
    )


def has_much_ink(tissue_mm2: float | None, ink_mm2: float | None) -> bool:
    return (ink_mm2 or 0) > _MUCH_INK * (tissue_mm2 or 0)


def _facts(card: Card) -> str:
    facts = [f"{card.n_tiles:,} tiles"] if card.n_tiles else []
    if card.tissue_mm2 is not None:
        facts.append(
            f"{card.tissue_mm2:.3g} mm² tissue" if card.tissue_mm2 < 100 else f"{card.tissue_mm2:.0f} mm² tissue"
        )
    if card.ink_mm2:
        facts.append(f"{card.ink_mm2:.2f} mm² ink")
    if card.mpp:
        facts.append(f"{card.mpp:.3g} µm/px from the {card.mpp_source}")
    return " · ".join(facts)


def _flags(cards: Sequence[Card]) -> dict[str, list[str]]:
    flags: dict[str, list[str]] = {card.slide_id: ["No tissue found"] * (card.status == "empty") for card in cards}
    done = [card for card in cards if card.status == "done" and card.n_tiles]  # a slide-level vector has no tiles
    if len(done) >= _FEWEST_FOR_OUTLIERS:
        logs = np.log([card.n_tiles for card in done])
        deviations = logs - np.median(logs)
        scores = deviations / max(1.4826 * float(np.median(np.abs(deviations))), 0.2)
        for card, score in zip(done, scores, strict=True):
            if abs(score) > _OUTLIER_SCORE:
                flags[card.slide_id].append(f"Unusually {'many' if score > 0 else 'few'} tiles")
    for card in done:
        if card.n_unreadable:
            flags[card.slide_id].append(f"{card.n_unreadable:,} damaged tiles left out")
        if has_much_ink(card.tissue_mm2, card.ink_mm2):
            flags[card.slide_id].append("Much ink")
    return flags
