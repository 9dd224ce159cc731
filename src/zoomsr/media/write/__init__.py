"""Encode frames into chunks, and mux chunks and passthrough streams into a container."""
