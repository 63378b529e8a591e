"""Sample points, on which claims are refuted and guesses are filtered."""
