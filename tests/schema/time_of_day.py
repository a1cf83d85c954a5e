import numpy as np
import pandas as pd

from lightning_rbm.schema import ColumnType


class TimeOfDay(ColumnType):
    """A time such as 23:45 as a point on a circle, so that 23:59 is close to 00:01."""

    features = ("sin", "cos")

    def encode(self, column):
        time = pd.to_datetime(column.text, format="%H:%M")  # A missing value becomes NaN below.
        angle = 2 * np.pi * (60 * time.dt.hour + time.dt.minute) / 1440
        return np.column_stack([np.sin(angle), np.cos(angle)])

    def decode(self, features):
        angle = np.arctan2(features[:, 0], features[:, 1])
        minutes = np.round(1440 * angle / (2 * np.pi)).astype(int) % 1440
        return [f"{minute // 60:02}:{minute % 60:02}" for minute in minutes]
