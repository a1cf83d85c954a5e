"""Write the made-up tables of docs/tutorial.md: january.csv, february.csv and march.csv."""

import numpy as np
import pandas as pd

# Each kind of subscriber: yearly spend, orders, age, the chance of a long contract, and a channel.
KINDS = {
    "occasional": (90, 2, 58, 0.1, "shop"),
    "regular": (600, 14, 41, 0.5, "web"),
    "premium": (4200, 30, 46, 0.9, "web"),
    "student": (220, 26, 21, 0.1, "app"),
}


def subscribers(sizes: dict[str, int], seed: int) -> pd.DataFrame:
    """So many subscribers of each kind, as an office would export them."""
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(np.repeat(list(sizes), list(sizes.values())))
    spend, orders, age, long_contract, channel = map(
        np.array, zip(*map(KINDS.get, kinds), strict=True)
    )
    n = len(kinds)
    channel = np.where(rng.random(n) < 0.8, channel, rng.choice(["shop", "web", "app"], n))
    joined = pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(0, 2000, n), "D")
    table = pd.DataFrame(
        {
            "subscriber_id": [f"S{seed}{number:04}" for number in range(n)],
            "joined": joined.strftime("%d/%m/%Y"),
            "spend": [f"${amount:,.2f}" for amount in spend * rng.lognormal(0, 0.3, n)],
            "orders": rng.poisson(orders),
            "age": pd.array(rng.normal(age, age / 9).round(), "Int64"),
            "contract_months": np.where(rng.random(n) < long_contract, 24, 12),
            "channel": np.where(rng.random(n) < 0.1, np.char.upper(channel), channel),
            "city": rng.choice(["Leeds", "São Paulo", "東京"], n),
            "currency": "USD",
        }
    )
    table.loc[rng.random(n) < 0.05, "age"] = None
    return table


usual = {"occasional": 600, "regular": 400, "premium": 150}
subscribers(usual, 1).to_csv("january.csv", index=False)
subscribers(usual, 2).to_csv("february.csv", index=False)
# Students arrive, the regulars become the largest group, and the export gives contracts in years.
march = subscribers({"occasional": 350, "regular": 550, "premium": 150, "student": 400}, 3)
march.assign(contract_months=march["contract_months"] // 12).to_csv("march.csv", index=False)
print("Wrote january.csv, february.csv and march.csv.")
