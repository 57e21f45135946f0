"""From raw policies to a table of relativities, with no feature made by hand."""

import numpy as np

from fitserve import Client


def made_up_policies(count, seed):
    rng, postcode_effects = np.random.default_rng(seed), np.random.default_rng(0).normal(0, 0.25, 400)
    age, power = rng.integers(18, 86, count), rng.lognormal(4.4, 0.35, count).round()
    car_age, postcode = rng.integers(0, 21, count), rng.integers(400, size=count)
    area, years = rng.choice(["city", "rural", "town"], count), rng.uniform(0.1, 1, count)
    rate = 0.15 * np.exp(((age - 55) / 38) ** 2 + postcode_effects[postcode]) * (power / 80) ** 0.4
    rate *= np.where(area == "city", 1.5, 1) * np.where(car_age < 3, 1.2, 1)
    policies = {"age": age, "power": power, "car_age": car_age, "area": area, "years": years}
    return policies | {"postcode": [f"P{each:03}" for each in postcode], "claims": rng.poisson(rate * years)}


client, policies = Client(), made_up_policies(50_000, 1)
model = {
    "formula": "claims ~ ns(age, 4) + log(power) + car_age + area + postcode + offset(log(years))",
    "types": {
        "car_age": {"type": "number", "bins": [3, 8, 15], "reference": 5},
        "area": {"type": "category", "reference": "rural"},
        "postcode": {"type": "category", "shrink": True},
    },
    "kind": "glm",
    "family": "poisson",
    "covariance": "HC1",
}
client.fit("claims", policies, **model)

print("Relativities, with 95% intervals:")
for table in client.summary("claims")["relativities"]:
    for row in table["levels"][:: 15 if table["form"] == "curve" else 1][:5] if table["form"] != "intercept" else ():
        interval = "base" if row["base"] else f"{row['relativity_low']:.2f} to {row['relativity_high']:.2f}"
        print(f"  {table['column'] + '=' + str(row['level']):20} × {row['relativity']:.2f}  ({interval})")
print(f"The whole table has {len(client.relativities('claims').splitlines()):,} lines of CSV.")

for column, test in client.evaluate(policies, method="column_tests", **model)["columns"].items():
    print(f"Does {column} matter? p = {test['p_value']:.2g}")

metrics = client.score("claims", made_up_policies(20_000, 2))["metrics"]
print(f"On new policies: Gini {metrics['gini']:.2f}, and {metrics['lift']:.1f} times the claims in the top tenth.")

driver = {"age": 22, "power": 110, "car_age": 1, "area": "city", "postcode": "P007", "years": 1}
answer = client.predict("claims", [driver], interval="confidence")
low, high = answer.others["low"][0], answer.others["high"][0]
print(f"A year at 22 in the city: {answer.predictions[0]:.2f} claims, from {low:.2f} to {high:.2f}")
