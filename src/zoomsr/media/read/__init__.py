"""Demuxing and decoding: from a file or a pipe to indexed frames and their timestamps."""
