"""The implementations of `FrameSink`."""
