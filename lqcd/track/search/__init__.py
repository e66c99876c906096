"""Running problems again: to check a suite, and to find the input or the commit at fault."""
