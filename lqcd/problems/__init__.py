"""A solve described by plain values: resolving them, predicting its memory, running it and recording it."""
