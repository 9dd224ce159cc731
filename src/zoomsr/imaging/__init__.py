"""Frames, regions, projections, colour and resampling, independent of files and models."""
