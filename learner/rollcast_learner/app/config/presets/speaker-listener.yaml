# One agent knows the goal and can only speak; the other can only move. Their spaces differ.
env: mpe/simple_speaker_listener-v4
defaults: 1  # The settings below were tuned on top of these.
algo: {gamma: 0.9, gae_lambda: 0.8}
model: {activation: relu}
policies:
  speaker: {agents: speaker_*, model: {hidden: [16]}}
  listener: {agents: listener_*}
steps: 1e5
