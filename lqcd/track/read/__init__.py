"""Reading records, HMC folders and other programs' logs into runs."""
