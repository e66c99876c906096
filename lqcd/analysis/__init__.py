"""The means of an HMC chain's observables, with errors that allow for autocorrelation."""
