env: HalfCheetah-v5
steps: 4e5
