"""A task as the rules see it: a flat vector of parameters, its gradient and its metrics."""
