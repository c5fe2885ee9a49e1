"""Multiple-instance models: networks that take a bag of tiles, and the one loop that trains them."""
