"""SMFN, the network for 360° and flat video, and its weights files."""
