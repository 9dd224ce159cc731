"""A few upscaled samples of a video, as a web page or a contact sheet."""
