"""PSNR and SSIM on 8-bit code values, optionally weighted by latitude. No border is cropped."""

import math

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray

PEAK = 255
MAX_PSNR = 100.0  # of identical images, so that means stay finite
SSIM_KERNEL_SIZE, SSIM_SIGMA = (11, 11), 1.5


def compute_squared_error(image: NDArray, ground_truth: NDArray) -> NDArray:
    return np.asarray(np.square(image.astype(np.float64) - ground_truth))


def compute_weighted_mean(values: NDArray, row_weights: NDArray | None = None) -> float:
    return float(np.average(values.mean(axis=1), weights=row_weights))


def compute_psnr(mse: float) -> float:
    return min(10 * math.log10(PEAK**2 / mse), MAX_PSNR) if mse else MAX_PSNR


def compute_ssim_map(image: NDArray, ground_truth: NDArray) -> NDArray:
    """Return each pixel's SSIM (Wang et al., 2004), with a window mirrored at the borders."""

    def blur(values: NDArray) -> NDArray:
        return cv2.GaussianBlur(values, SSIM_KERNEL_SIZE, SSIM_SIGMA, borderType=cv2.BORDER_REFLECT)

    x, y = image.astype(np.float64), ground_truth.astype(np.float64)
    mean_x, mean_y = blur(x), blur(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = blur(x * y) - product, blur(x * x + y * y) - squares
    c1, c2 = (0.01 * PEAK) ** 2, (0.03 * PEAK) ** 2
    return np.asarray(
        (2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))
    )
