"""Reference-based super-resolution: align a high-resolution image to a frame and blend it in."""
