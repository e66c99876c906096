"""A Markov chain in its output folder: starting, resuming and logging it, and experiments on it."""
