"""A whole federation in one process, on the daemon's own rule code. docs/simulator.md describes it."""
