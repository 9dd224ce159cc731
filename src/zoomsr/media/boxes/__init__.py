"""The parts of MP4 and Matroska files that FFmpeg does not expose."""
