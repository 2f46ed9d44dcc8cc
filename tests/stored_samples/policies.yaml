env:
  id: stored_envs:Shifts
  kwargs: {pay: 3, double: no}
policies:
  watch: {agents: [night_*], algo: {name: impala}}
  others: {agents: ["*"]}
algo: {batch_size: 64, unroll_length: 8}
model: {hidden: [4]}
checkpoint: {keep: 1}
eval: {every_steps: 1000, episodes: 2}
actors: 1
envs: 4
updates: 8
seed: 0
