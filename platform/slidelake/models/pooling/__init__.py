"""From a bag of tile embeddings to one vector."""
