"""Reading and writing images and containers. This is the only package that imports PyAV."""

import sys

if sys.platform == "darwin":
    from zoomsr.media.native_stderr import suppress_stderr

    # Both wheels bundle FFmpeg's capture device classes, and macOS prints a duplicate-class
    # warning when the second loads. zoomsr opens no capture device.
    with suppress_stderr():
        import av  # noqa: F401
        import cv2  # noqa: F401
