"""Fitting a body model to detections of a person."""
