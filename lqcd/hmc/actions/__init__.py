"""The monomials, which are the terms of the action, with their operators, solves and forces."""
