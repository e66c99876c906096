"""tmLQCD's input files and output files, as far as more than one of our commands needs them."""
