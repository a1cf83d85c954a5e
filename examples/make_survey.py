"""Write survey.csv, the made-up answers of 600 commuters that docs/surveys.md segments."""

import numpy as np
import pandas as pd

AGREEMENT = np.array(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])
WAYS = np.array(["Car", "Bus", "Train", "Bicycle", "Walking"])

rng = np.random.default_rng(0)
kind = rng.choice(3, 600, p=[0.45, 0.35, 0.2])


def ratings(*usual: float) -> np.ndarray:
    return AGREEMENT[rng.normal(np.array(usual)[kind], 0.7).round().clip(0, 4).astype(int)]


chances = np.array([[0.95, 0.1, 0.1, 0.05, 0.2], [0.1, 0.8, 0.8, 0.1, 0.5], [0.1] * 3 + [0.9, 0.7]])
days = rng.poisson(np.array([0.7, 1.5, 1])[kind])
survey = pd.DataFrame(
    {
        "respondent": np.arange(1, 601),
        "travels_by": [";".join(WAYS[own]) for own in rng.random((600, 5)) < chances[kind]],
        "minutes": rng.normal(np.array([35, 55, 18])[kind], 7).round().clip(5).astype(int),
        "days_at_home": np.where(days > 3, ">3", days.astype(str)),
        "q_parking": ratings(3.6, 1, 0.6),
        "q_fares": ratings(1.2, 3.6, 1.5),
        "q_lanes": ratings(0.6, 2, 3.7),
        "age": rng.normal(np.array([48, 38, 31])[kind], 9).round().clip(18).astype(int),
        "weight": rng.gamma(9, np.array([0.8, 1.1, 1.3])[kind] / 9).round(2),
        "example": "",
    }
)
survey.loc[rng.random(600) < 0.05, "minutes"] = 999
for own, name in enumerate(["Drivers", "Riders"]):
    survey.loc[np.flatnonzero(kind == own)[:4], "example"] = name
survey.to_csv("survey.csv", index=False)
print("Wrote survey.csv")
