"""The colours that the report and the pictures share."""

from colorsys import hls_to_rgb


def colour(number: int) -> str:
    """The colour of a cluster's `number`, which so stays the same after an aligned refit."""
    hue = (210 + 137.5 * number) % 360  # By the golden angle, so that any few lie far apart.
    channels = hls_to_rgb(hue / 360, (0.45, 0.62, 0.3)[number // 5 % 3], 0.6)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)
