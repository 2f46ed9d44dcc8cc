# One agent knows the goal and can only speak; the other can only move. Their spaces differ.
env: mpe/simple_speaker_listener-v4
policies:
  speaker: {agents: speaker_*}
  listener: {agents: listener_*}
steps: 1e5
