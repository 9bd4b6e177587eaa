"""PPO on a pole that must be balanced, with `rollout` and `update` as parts and `env_steps` as its unit."""

import sys
import time

import steptare
import torch
from torch import nn
from torch.distributions import Categorical

ENVIRONMENTS, HORIZON = 16, 64


class Poles:
    """Each is pushed left or right, and starts again once it leans too far."""

    def __init__(self) -> None:
        self.state = torch.zeros(ENVIRONMENTS, 2)

    def step(self, action: torch.Tensor) -> torch.Tensor:
        angle, speed = self.state.unbind(1)
        speed = speed + 0.02 * (15 * angle.sin() + 10 * (action - 0.5))
        self.state = torch.stack([angle + 0.02 * speed, speed], 1)
        fallen = self.state[:, 0].abs() > 0.2
        self.state[fallen] = 0.02 * torch.randn(int(fallen.sum()), 2)
        return fallen


torch.manual_seed(0)
torch.set_num_threads(1)
poles, agent = Poles(), nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 3))  # Two logits and a value.
optimizer = torch.optim.Adam(agent.parameters(), 3e-3)


@torch.no_grad()
def collect() -> list[torch.Tensor]:
    steps = []
    for _ in range(HORIZON):
        state, output = poles.state, agent(poles.state)
        policy = Categorical(logits=output[:, :2])
        action = policy.sample()
        steps.append((state, action, policy.log_prob(action), output[:, 2], poles.step(action)))
    states, actions, log_probs, values, fallen = map(torch.stack, zip(*steps, strict=True))
    returns, later = torch.zeros_like(values), agent(poles.state)[:, 2]
    for t in reversed(range(HORIZON)):
        returns[t] = later = torch.where(fallen[t], -1, 0.95 * later)
    run.record("falls", fallen.sum())
    return [each.flatten(0, 1) for each in (states, actions, log_probs, returns, returns - values)]


def improve(rollout: list[torch.Tensor]) -> None:
    for chosen in torch.cat([torch.randperm(len(rollout[0])) for _ in range(4)]).split(256):
        states, actions, log_probs, returns, advantages = (each[chosen] for each in rollout)
        output = agent(states)
        ratio = (Categorical(logits=output[:, :2]).log_prob(actions) - log_probs).exp()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        gain = torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
        optimizer.zero_grad()
        ((output[:, 2] - returns).square().mean() - gain).backward()
        optimizer.step()


iterations = int(sys.argv[1]) if len(sys.argv) > 1 else 40
with steptare.Run("ppo") as run:
    start = time.perf_counter()
    for _ in run.loop("train", range(iterations)):
        with run.part("rollout"):
            rollout = collect()
        with run.part("update"):
            improve(rollout)
        run.count("env_steps", ENVIRONMENTS * HORIZON)
    own_meter = iterations * ENVIRONMENTS * HORIZON / (time.perf_counter() - start)
print(run.summary())
print(f"its own meter: {own_meter:.0f} env_steps/s; Steptare: {run.summary()['train_env_steps_per_second']:.0f}")
