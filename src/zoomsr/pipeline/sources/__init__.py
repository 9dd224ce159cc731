"""The implementations of `FrameSource`."""
