"""From uint8 tiles to embeddings: the catalogue, weights, and the CPU and GPU runtimes."""
