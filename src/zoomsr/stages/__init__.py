"""The implementations of `Stage`. Each is a config, and a thin adapter to an algorithm."""
