# Written by Rollcast. To run it again: rollcast train config.yaml
env:
  id: delayed_env.py:Delayed
  kwargs:
    length: 10
  wrappers: []
  max_episode_steps: null
  vectorize: auto
  metrics: {}
algo:
  name: ppo
  unroll_length: 11
  batch_size: 44
  gamma: 1.0
  lr:
    start: 0.002
    end: 0.0
    shape: linear
    over: 1.0
  gae_lambda: 0.95
  entropy: 0.01
  value_weight: 0.5
  max_grad_norm: 0.5
  normalize_rewards: true
  microbatches: 1
  whole_episodes: false
  max_episode_length: 1000
  clip_rho: 1.0
  clip_c: 1.0
  rudder:
    weight: 1.0
    quality_threshold: 1.0
    trace: 0.5
    early_weight: 0.5
    units: 4
    lr: 0.04
    steps: 2
    episodes: 8
    lessons: 4
  epochs: 2
  minibatches: 1
  clip: 0.2
  kl_penalty: 0.0
  max_kl: 0.02
  value_clip: null
  normalize_advantages: true
  max_importance_weight: 2.0
model:
  hidden:
  - 8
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
steps: null
updates: 10
max_seconds: null
stop_at: null
seed: 0
envs: 4
actors: 1
inference: local
sync: true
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
