"""Writes scikit-image's sample photographs as bytes of RGB, each whole and in five parts.

python pictures.py OUTPUT SIDE
"""

import sys
from pathlib import Path

import skimage.data
from PIL import Image

NAMES = [
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "clock_motion.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "hubble_deep_field.jpg",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
]
# The left and top edge of each part, and its size, as shares of the picture.
PARTS = [(0, 0, 1), (0, 0, 0.7), (0.3, 0, 0.7), (0, 0.3, 0.7), (0.3, 0.3, 0.7), (0.2, 0.2, 0.6)]

output, side = sys.argv[1], int(sys.argv[2])

with open(output, "wb") as file:
    for name in NAMES:
        picture = Image.open(Path(skimage.data.__file__).with_name(name)).convert("RGB")
        width, height = picture.size
        for left, top, size in PARTS:
            box = (left * width, top * height, (left + size) * width, (top + size) * height)
            file.write(picture.resize((side, side), box=box).tobytes())
