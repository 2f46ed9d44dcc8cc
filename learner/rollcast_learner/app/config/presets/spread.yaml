# Three agents cover three landmarks. They share one policy, as agents do by default.
env: mpe/simple_spread-v4
steps: 2e5
