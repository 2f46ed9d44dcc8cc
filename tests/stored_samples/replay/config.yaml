# Written by Rollcast. To run it again: rollcast train config.yaml
env:
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  max_episode_steps: null
  vectorize: auto
  metrics: {}
algo:
  name: q
  unroll_length: 8
  batch_size: 256
  gamma: 0.99
  lr:
    start: 0.002
    end: 0.0
    shape: linear
    over: 1.0
  max_grad_norm: 10.0
  normalize_rewards: true
  target_every: 20
  initial_epsilon: 1.0
  final_epsilon:
  - 0.1
  - 0.01
  - 0.5
  - 0.1
  - 0.01
  - 0.5
  - 0.1
  - 0.01
  - 0.5
  - 0.1
  epsilon_over: 0.2
  double: true
  replay:
    capacity: 100000
    batch_size: 256
    ratio: 0.03125
    warmup: 200
    n_step: 1
    save: true
model:
  hidden:
  - 4
  activation: tanh
  cnn: auto
  image_layout: auto
  recurrent: null
  recurrent_size: 128
  feed_action_reward: false
  shared_trunk: null
  normalize_observations: true
  initial_log_std: 0.0
  encoder: null
  custom: null
  kwargs: {}
policies: {}
policy_of: null
curricula: {}
lesson: null
checkpoint:
  every_steps: null
  every_updates: null
  every_seconds: 300.0
  keep: 5
eval:
  every_steps: null
  every_seconds: null
  episodes: 16
  max_episode_steps: 100000
  video_every_steps: null
flow:
  max_lag: 4
  max_queue_bytes: 2147483648
  credit_seconds: 5.0
  overlap: false
wire:
  envs_per_message: null
  compress: null
cuda:
  graphs: true
  bfloat16: true
storage:
  lease_seconds: 20.0
  retry_seconds: 600.0
supervision:
  hang_seconds: 300.0
  restarts: 5
tls:
  cert: null
  key: null
  ca: null
steps: 500
updates: null
max_seconds: null
stop_at: null
seed: 0
envs: 4
actors: 1
inference: auto
sync: false
device: auto
threads: null
actor_threads: null
init_from: null
ship: null
host: 127.0.0.1
port: null
advertise: null
metrics_port: 0
report_seconds: 5.0
debug: false
callbacks: []
