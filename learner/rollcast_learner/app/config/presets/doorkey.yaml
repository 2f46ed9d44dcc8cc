env: MiniGrid-DoorKey-5x5-v0
steps: 2e5
