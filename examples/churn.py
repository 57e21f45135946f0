"""Who will leave? Fit a table, read the effects, explain one customer, and put the model behind an alias."""

import random

from fitserve import Client

random.seed(0)
customers = []
for number in range(2000):  # Made-up customers.
    months, plan, calls = random.randint(1, 60), random.choice(["basic", "plus", "pro"]), random.randint(0, 6)
    leaning = 0.45 * calls - 0.06 * months + 0.8 * (plan == "basic") - 0.7
    left = random.gauss(leaning, 1.6) > 0
    customers.append({"customer_id": number, "months": months, "plan": plan, "support_calls": calls, "churned": left})

client = Client()
version = client.fit("churn", customers, target="churned", kind="logistic", validation=0.2)
print(client.summary("churn"))
print("Held-out AUC:", round(version["metrics"]["validation"]["auc"], 3))

new = [{"months": 3, "plan": "basic", "support_calls": 5}]
print("Chance of leaving:", client.predict("churn", new).probabilities[0, 1].round(3))
print("Why, in log odds:", client.explain("churn", new)[0]["contributions"])

client.set_alias("churn", "live", version["version"])
print("churn@live says:", client.predict("churn@live", new, threshold=0.3).predictions)
