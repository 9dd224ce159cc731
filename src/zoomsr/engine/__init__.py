"""From a stream of frames to upscaled frames: windows, scene cuts, eyes and tiles."""
