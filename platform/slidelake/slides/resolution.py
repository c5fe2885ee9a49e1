"""Deciding a scan's microns per pixel. It is stated by someone, or the slide fails: never guessed."""

from dataclasses import dataclass
from typing import Literal

from slidelake.errors import SlideError

PLAUSIBLE_MPP = (0.08, 2.5)
MAX_UPSAMPLING = 1.25
# Microns per pixel times the objective's power. Aperio and Hamamatsu state a nominal power, 20x for about
# 0.5 µm/px. Others state the lens, and their cameras' adapters move the product widely.
_NOMINAL_VENDORS = ("aperio", "hamamatsu")
_NOMINAL_PRODUCT = (7, 14)
_LENS_PRODUCT = (2, 25)

MppSource = Literal["file", "manifest", "option"]


@dataclass(frozen=True)
class StatedResolution:
    """What a file says of itself."""

    mpp_x: float | None = None
    mpp_y: float | None = None
    objective: float | None = None
    vendor: str = ""

    def doubt(self) -> str | None:
        """Why this cannot be trusted, or None if it can."""
        x, y = self.mpp_x, self.mpp_y or self.mpp_x
        low, high = PLAUSIBLE_MPP
        if not x or not y:
            return "The file states no resolution"
        if not low <= x <= high:
            return f"The file's resolution, {x:.4g} µm/px, is implausible (outside {low} to {high})"
        if not 0.98 <= y / x <= 1.02:
            return f"The file's resolution differs across and down ({x:.4g} and {y:.4g} µm/px)"
        low, high = _NOMINAL_PRODUCT if self.vendor in _NOMINAL_VENDORS else _LENS_PRODUCT
        if self.objective and not low <= x * self.objective <= high:
            return f"The file's resolution, {x:.4g} µm/px, contradicts its {self.objective:g}x objective"
        return None


def choose_mpp(stated: StatedResolution, manifest: float | None, option: float | None) -> tuple[float, MppSource]:
    """The manifest overrides the file; `--slide-mpp` only fills in for it."""
    if manifest:
        return manifest, "manifest"
    doubt = stated.doubt()
    if stated.mpp_x and not doubt:
        return stated.mpp_x, "file"
    if option:
        return option, "option"
    raise SlideError(f"{doubt}. Give the true microns per pixel with --slide-mpp, or in a manifest's `mpp` column.")


def check_fine_enough(slide_mpp: float, target_mpp: float) -> None:
    if slide_mpp > MAX_UPSAMPLING * target_mpp:
        raise SlideError(
            f"The scan's resolution, {slide_mpp:.4g} µm/px, is more than {MAX_UPSAMPLING}x coarser than "
            f"--mpp {target_mpp:g}. Rescan it, or extract it into another set with a larger --mpp."
        )


def number(text: object) -> float | None:
    """A header's number, which some scanners write with a decimal comma."""
    try:
        return float(str(text).replace(",", "."))
    except ValueError:
        return None
