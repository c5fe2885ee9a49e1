"""From one vector for each slide to a class or a risk."""
