"""Rendering a fitted person into upscaled frames."""
