"""One module for each layout of published weights. Its `build` gives the network, loaded strictly."""
