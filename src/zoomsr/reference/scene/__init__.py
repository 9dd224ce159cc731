"""Registering photographs of a scene to a video, and blending their detail into its frames."""
