env:
  id: Airstriker-Genesis-v0
  wrappers:                      # innermost first
    - frame_skip: 4
    - resize: [84, 84]
    - grey
    - my_wrappers.py:Shaping: {weight: 0.1}
    - frame_stack: 4
