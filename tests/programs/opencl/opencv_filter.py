"""Runs one of OpenCV's filters through OpenCL, and writes the result's bytes.

Usage: OPENCV_OPENCL_CACHE_DIR=EMPTY_FOLDER opencv_filter.py FILTER OUTPUT
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

ROTATION = cv2.getRotationMatrix2D((160, 120), 17, 0.9)
SQUARE = np.ones((5, 5), np.uint8)


def grey(image: Any) -> Any:
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


FILTERS: dict[str, Callable[[Any], Any]] = {
    "bilateral": lambda image: cv2.bilateralFilter(image, 5, 40, 3),
    "box": lambda image: cv2.blur(image, (7, 7)),
    "canny": lambda image: cv2.Canny(grey(image), 60, 160),
    "equalize": lambda image: cv2.equalizeHist(grey(image)),
    "erode": lambda image: cv2.erode(image, SQUARE),
    "gaussian": lambda image: cv2.GaussianBlur(image, (9, 9), 2),
    "hsv": lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2HSV),
    "median": lambda image: cv2.medianBlur(image, 5),
    "pyramid": cv2.pyrDown,
    "resize": lambda image: cv2.resize(image, (500, 333)),
    "sobel": lambda image: cv2.Sobel(image, cv2.CV_8U, 1, 0),
    "warp": lambda image: cv2.warpAffine(image, ROTATION, (320, 240)),
}


def main(name: str, output: str) -> None:
    if not cv2.ocl.useOpenCL():
        sys.exit("OpenCV found no OpenCL device")
    y, x = np.mgrid[:240, :320]
    shapes = np.dstack([x // 2, (x // 20 + y // 20) % 2 * 180, y // 2])
    noise = np.random.default_rng(1).integers(0, 40, shapes.shape)
    image: Any = (shapes + noise).astype(np.uint8)
    FILTERS[name](cv2.UMat(image)).get().tofile(output)
    if not any(Path(os.environ["OPENCV_OPENCL_CACHE_DIR"]).rglob("*.bin")):
        sys.exit("OpenCV built no kernel, so it did the work on the host")


if __name__ == "__main__":
    main(*sys.argv[1:])
