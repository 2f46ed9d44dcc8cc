# From the repository's root: rollcast train examples/doors.yaml
env: examples/doors_env.py:Doors
curricula:
  length:
    parameters:
      rooms: [1, {uniform: [2, 4]}, {uniform: [4, 8]}, 12]
    thresholds: [0.8, 0.8, 0.8]
steps: 6e4
