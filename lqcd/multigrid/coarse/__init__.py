"""The coarse levels: their vectors, their matrices, and their operators at one mass."""
