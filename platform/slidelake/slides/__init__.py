"""From a slide file to uint8 tiles: readers, resolution, tissue and tile grids."""
