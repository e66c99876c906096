"""Sources, and what is measured with them."""
