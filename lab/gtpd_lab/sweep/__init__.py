"""Many simulations from one file, with confidence intervals over their seeds."""
