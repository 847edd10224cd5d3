"""Your own environment: a warehouse with two suppliers, in its own units.

python examples/inventory.py

It trains PPO, tunes a base-stock rule, and compares their costs on the same days.
docs/own_environment.md explains it.
"""

import argparse

import gymnasium
import numpy as np
from gymnasium import spaces

import rollick

NOTHING, REGULAR, EXPRESS = range(3)
LEAD_DAYS = {REGULAR: 3, EXPRESS: 1}
DELIVERY_FEE = {REGULAR: 60.0, EXPRESS: 80.0}
EXPRESS_SURCHARGE, HOLDING_COST, LOST_SALE_COST = 0.8, 0.1, 4.0
"""For each unit, in euros. Holding is for each night."""
MEAN_DEMAND = (100, 100, 110, 120, 160, 190, 60)
"""From Monday to Sunday."""
DAYS, CAPACITY, LARGEST_ORDER = 91, 1500, 600


class Inventory(gymnasium.Env):
    """Each morning, order from one supplier or from none. The reward is minus the day's cost."""

    observation_space = spaces.Dict(
        stock=spaces.Box(0, CAPACITY, (1,)),
        arriving=spaces.Box(0, 2 * LARGEST_ORDER, (2,)),  # Tomorrow, and the day after.
        weekday=spaces.Discrete(7),
    )
    action_space = spaces.Dict(
        supplier=spaces.Discrete(3), quantity=spaces.Box(0, LARGEST_ORDER, (), np.int64)
    )

    def __init__(self, volatility=0.35):
        self.volatility = volatility
        """The standard deviation of a day's demand, as a fraction of its mean."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stockouts, self.has_courier = 0, 0, True
        self.stock, self.arriving = 400, [0, 0, 0]
        return self.observe(), {}

    def action_masks(self):
        """The regular supplier is closed at weekends, and the courier is often booked up."""
        return {"supplier": [True, self.day % 7 < 5, self.has_courier]}

    def step(self, action):
        supplier, quantity, cost = int(action["supplier"]), int(action["quantity"]), 0.0
        if not self.action_masks()["supplier"][supplier]:
            raise ValueError("that supplier takes no orders today")
        if supplier != NOTHING:
            self.arriving[LEAD_DAYS[supplier] - 1] += quantity
            cost += DELIVERY_FEE[supplier] + EXPRESS_SURCHARGE * quantity * (supplier == EXPRESS)

        mean = MEAN_DEMAND[self.day % 7]
        demand = max(0, round(self.np_random.normal(mean, self.volatility * mean)))
        lost, self.stock = max(0, demand - self.stock), max(0, self.stock - demand)
        cost += LOST_SALE_COST * lost + HOLDING_COST * self.stock
        self.stockouts += lost > 0

        self.day, self.has_courier = self.day + 1, self.np_random.random() < 0.7
        self.stock = min(CAPACITY, self.stock + self.arriving.pop(0))
        self.arriving.append(0)
        # The business goes on after the last day, so the episode is truncated, not terminated.
        return self.observe(), -cost, False, self.day == DAYS, {"stockouts": self.stockouts}

    def observe(self):
        return {
            "stock": np.array([self.stock], np.float32),
            "arriving": np.array(self.arriving[:2], np.float32),
            "weekday": self.day % 7,
        }


class RisingVolatility(rollick.Callback):
    """A curriculum: demand starts out steady, and is as wild as it really is from a third on."""

    def on_update(self, training, metrics):
        volatility = 0.35 * min(1.0, 0.3 + 2.1 * training.progress)
        training.set_env_attr("volatility", volatility)
        training.record("volatility", volatility)


def train(steps, seed, **settings):
    return rollick.train(
        "ppo",
        Inventory,
        action_mask=True,
        rescale_actions=True,
        normalize=True,
        info_keywords=["stockouts"],
        callback=RisingVolatility,
        n_envs=16,
        n_steps=128,
        batch_size=256,
        gamma=0.95,
        gae_lambda=0.8,
        learning_rate="cos_2e-3",
        ent_coef="lin_0.01",
        log_std_init=-1,
        eval_freq=100_000,
        n_timesteps=steps,
        seed=seed,
        **settings,
    )


def base_stock(levels):
    """Once the stock and what is on its way fall below a reorder point, order up to a level.

    There is a pair of those for each supplier. The express one counts only what comes tomorrow.
    """
    reorder_point, level, express_point, express_level = levels

    def rule(observation, mask):
        soon = observation["stock"][0] + observation["arriving"][0]
        position = soon + observation["arriving"][1]
        if mask["supplier"][EXPRESS] and soon < express_point:
            supplier, quantity = EXPRESS, express_level - soon
        elif mask["supplier"][REGULAR] and position < reorder_point:
            supplier, quantity = REGULAR, level - position
        else:
            supplier, quantity = NOTHING, 0
        return {"supplier": supplier, "quantity": max(0, min(quantity, LARGEST_ORDER))}

    return rule


def daily_cost(choose, seeds):
    """The mean cost of a day, and the mean number of days with a stock-out in an episode."""
    env, total, stockouts = Inventory(), 0.0, 0
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        for _ in range(DAYS):
            observation, reward, _, _, info = env.step(choose(observation, env.action_masks()))
            total -= reward
        stockouts += info["stockouts"]
    return total / (len(seeds) * DAYS), stockouts / len(seeds)


def tune_base_stock(seeds):
    """Coordinate search, with ever smaller steps."""
    levels = np.array([700, 900, 200, 300])
    best = daily_cost(base_stock(levels), seeds)[0]
    for step in (160, 80, 40, 20, 10):
        moves, has_improved = step * np.vstack([np.eye(4, dtype=int), -np.eye(4, dtype=int)]), True
        while has_improved:
            costs = [daily_cost(base_stock(levels + move), seeds)[0] for move in moves]
            if has_improved := min(costs) < best:
                levels, best = levels + moves[np.argmin(costs)], min(costs)
    return levels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=200, help="for the comparison")
    arguments = parser.parse_args()

    policy = rollick.load(train(arguments.steps, arguments.seed).path)
    friday = {"stock": [250], "arriving": [0, 0], "weekday": 4}
    view = policy.inspect(friday, action_mask={"supplier": [True, True, False]})
    print(
        f"With 250 in stock on a Friday, it orders {view.mean['quantity']:.0f} from the regular "
        f"supplier with probability {view.probabilities['supplier'][REGULAR]:.2f}."
    )

    rules = {
        "Base stock": base_stock(tune_base_stock(range(arguments.episodes // 5))),
        "PPO": lambda observation, mask: policy.predict(observation, action_mask=mask)[0],
    }
    for name, choose in rules.items():
        cost, stockouts = daily_cost(choose, range(10**6, 10**6 + arguments.episodes))
        print(f"{name}: {cost:.1f} euros a day, and {stockouts:.1f} stock-outs in {DAYS} days")


if __name__ == "__main__":
    main()
