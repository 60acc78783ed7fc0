"""The built-in data and models, and the keys of `[task]`."""
