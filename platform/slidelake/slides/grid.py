"""The tile grid: which tiles hold enough tissue, and the order to read them in."""

import numpy as np
from numpy.typing import NDArray

from slidelake.errors import SlideError
from slidelake.slides.thumbnail import Mask

Corners = NDArray[np.int32]  # [N, 2]: x and y of each tile's top-left corner, in level-0 pixels

MAX_TILE_PX = 8192
MAX_GRID_TILES = 20_000_000


def tile_side(tile: int, mpp: float, slide_mpp: float) -> int:
    """The level-0 side of a tile that is `tile` px at `mpp`: the same tissue on every scanner."""
    side = round(tile * mpp / slide_mpp)
    if side > MAX_TILE_PX:
        raise SlideError(
            f"A tile would span {side:,} px of this scan, and the limit is {MAX_TILE_PX:,}. Lower --mpp or --tile."
        )
    return side


def select_tiles(
    mask: Mask, downsample: float, size: tuple[int, int], tile_px: int, overlap: float, min_tissue: float
) -> Corners:
    """The tiles with at least `min_tissue` of their area in `mask`, row by row.

    The grid starts at (0, 0). Tiles may hang over the right and bottom edges, which count as glass.
    """
    step = max(1, round(tile_px * (1 - overlap)))
    # The last tile is the first to reach the edge: a later one would show nothing new.
    xs, ys = (np.arange(0, max(side - tile_px, 0) + step, step) for side in size)
    if len(xs) * len(ys) > MAX_GRID_TILES:
        raise SlideError(f"The grid would have over {MAX_GRID_TILES:,} tiles. Raise --tile, or lower --overlap.")
    by_row = _span_sums(mask, ys / downsample, np.minimum(ys + tile_px, size[1]) / downsample)
    areas = _span_sums(by_row.T, xs / downsample, np.minimum(xs + tile_px, size[0]) / downsample).T
    rows, columns = np.nonzero(areas / (tile_px / downsample) ** 2 >= min_tissue - 1e-6)
    return np.stack([xs[columns], ys[rows]], axis=1).astype(np.int32)


def _span_sums(
    values: NDArray[np.generic], starts: NDArray[np.floating], ends: NDArray[np.floating]
) -> NDArray[np.float64]:
    """Sums of rows over real-valued spans, counting a row that is partly covered in part."""
    before = np.cumsum(values, axis=0, dtype=np.float64) - values.astype(np.float64)

    def integral(positions: NDArray[np.floating]) -> NDArray[np.float64]:
        rows = np.minimum(positions.astype(int), len(values) - 1)
        total: NDArray[np.float64] = before[rows] + values[rows] * np.minimum(positions - rows, 1)[:, None]
        return total

    return integral(ends) - integral(starts)


def reading_order(corners: Corners, band_px: int) -> Corners:
    """Row-by-row tiles rearranged in bands, column by column, so that any run of them is a compact block."""
    x, y = corners.T
    return corners[np.lexsort((y, x, (y - y[:1]) // band_px))]
