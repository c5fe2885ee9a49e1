"""What a model sees in a slide, drawn over it."""
