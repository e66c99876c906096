"""Between one level and the next: the blocks, the prolongator P, and the projection P^dagger M P."""
