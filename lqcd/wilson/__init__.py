"""The Wilson twisted-clover operators: their coefficients and their stencil."""
