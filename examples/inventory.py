"""How much should a shop order each week? State the problem in its own terms, and solve it exactly."""

from scipy.stats import poisson

import fastrl as rl

SHELF = 30  # the most items that the shop can hold
PRICE, UNIT_COST, DELIVERY_FEE, HOLDING_COST = 8.0, 3.0, 12.0, 0.4
DEMAND = dict(enumerate(poisson.pmf(range(SHELF), 6)))
DEMAND[SHELF] = poisson.sf(SHELF - 1, 6)  # this much or more empties any shelf


def orders(stock):
    return range(SHELF - stock + 1)


def week(stock, order):
    """The order arrives, customers come, and what is left costs money to keep."""
    cost = UNIT_COST * order + DELIVERY_FEE * (order > 0)
    for demand, prob in DEMAND.items():
        sold = min(demand, stock + order)
        left = stock + order - sold
        yield prob, left, PRICE * sold - cost - HOLDING_COST * left


shop = rl.MDP.from_function(week, actions=orders, start=0)
best = rl.solve(shop, gamma=0.99)
reorder_at = max(stock for stock in shop.states if best.action(stock) > 0)
print(f"With {reorder_at} items or fewer, order up to {best.action(0)}.")
print(f"An empty shop is worth {best.value(0):.2f}, give or take {best.error_bound:.0e}.")

top_up = shop.policy(lambda stock: max(10 - stock, 0))
print(f"Topping up to 10 each week makes it worth {rl.evaluate_policy(shop, top_up, 0.99).value(0):.2f}.")

forever = rl.solve_average_reward(shop)
empty = rl.stationary_distribution(shop, forever.policy)[shop.state_index(0)]
print(f"In the long run the best profit is {forever.gain:.2f} a week, and {empty:.0%} of weeks end sold out.")

closing = rl.backward_induction(shop, horizon=4)
print("Four weeks from closing down, an empty shop orders, week by week:", [closing.action(0, t) for t in range(4)])
