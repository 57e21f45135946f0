"""Claim counts for policies that ran for different times: a Poisson model with exposure."""

import numpy as np

from fitserve import Client

rng = np.random.default_rng(0)  # Made-up policies.
age, area, years = (
    rng.integers(18, 80, 20_000),
    rng.choice(["city", "rural", "town"], 20_000),
    rng.uniform(0.1, 1, 20_000),
)
rate = 0.3 * np.exp(-0.012 * (age - 40)) * np.where(area == "city", 1.5, 1)
policies = {"age": age, "area": area, "years": years, "claims": rng.poisson(rate * years)}

client = Client()
rural_first = {"area": {"type": "category", "reference": "rural"}}
client.fit("claims", policies, target="claims", exposure="years", kind="glm", family="poisson", types=rural_first)
for term in client.summary("claims")["terms"]:
    print(
        f"{term['term']:10} × {term['relativity']:.3f}  ({term['relativity_low']:.3f} to {term['relativity_high']:.3f})"
    )

answer = client.predict("claims", [{"age": 22, "area": "city", "years": 1}], interval="confidence")
low, high = answer.others["low"][0], answer.others["high"][0]
print(f"A year at 22 in the city: {answer.predictions[0]:.2f} claims, from {low:.2f} to {high:.2f}")
