# The landing bonus comes hundreds of steps late, so the discount is close to 1. It is paid only
# once the lander is at rest, so the entropy bonus fades.
env: LunarLander-v3
defaults: 1  # The settings below were tuned on top of these.
algo:
  gamma: 0.999
  gae_lambda: 0.98
  entropy: {start: 0.01, end: 0}
model: {activation: relu}
steps: 1e6
