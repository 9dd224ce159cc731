import numpy as np
import pytest
import torch
from helpers import ROOT
from PIL import Image

from zoomsr.humansr.detection.estimator import PoseEstimator


@pytest.mark.filterwarnings("error:The given NumPy array is not writable")
def test_people_are_detected_in_a_read_only_image_without_a_warning():
    image = np.asarray(Image.open(ROOT / "samples/person_ref/08.jpg"))
    assert not image.flags.writeable
    assert PoseEstimator(lambda: torch.device("cpu"), print).detect_boxes(image)
