"""`lqcd-hmc --tune`: proposing Hasenbusch masses, timescales and steps from measured forces and costs."""
