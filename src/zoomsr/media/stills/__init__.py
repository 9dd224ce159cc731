"""Image file formats: stills and animations, with their metadata."""
