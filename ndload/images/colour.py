"""Colour jitter, as torchvision defines it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ndload.images.codec import Image, opencv
from ndload.images.geometry import Draw

LUMA = np.array([0.299, 0.587, 0.114])  # The shares of red, green and blue in grey: ITU-R BT.601.


class Jitter(NamedTuple):
    """The greatest change of each kind: to a factor of 1, or for `hue`, in turns of the circle."""

    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    hue: float = 0

    def apply(self, image: Image, draw: Draw) -> Image:
        """Return an HWC image after a random change of each kind, in a random order."""
        changes = [(self.brightness, _brighten), (self.contrast, _add_contrast)]
        if image.shape[2] == 3:
            changes += [(self.saturation, _saturate), (self.hue, _turn_hue)]
        for most, change in sorted(changes, key=lambda _: draw()):
            if most:
                least = max(-most, -1)
                image = change(image, least + draw() * (most - least)).reshape(image.shape)
        return image


def _brighten(image: Image, change: float) -> Image:
    return _away_from(0, image, change)


def _add_contrast(image: Image, change: float) -> Image:
    means = opencv().mean(image)
    return _away_from(LUMA @ means[:3] if image.shape[2] == 3 else means[0], image, change)


def _away_from(shade: float, image: Image, change: float) -> Image:
    changed: Image = opencv().addWeighted(image, 1 + change, image, 0, -change * shade)
    return changed


def _saturate(image: Image, change: float) -> Image:
    changed: Image = opencv().transform(image, (1 + change) * np.eye(3) - change * LUMA)
    return changed


def _turn_hue(image: Image, change: float) -> Image:
    cv2 = opencv()
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)  # The circle is one byte, so sums wrap.
    hsv[:, :, 0] += np.uint8(round(change * 256) % 256)
    changed: Image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)
    return changed
