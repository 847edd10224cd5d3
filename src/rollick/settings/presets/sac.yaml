# Keys are environment ids without their version. Many values are those that RL Baselines3 Zoo
# (DLR-RM/rl-baselines3-zoo, MIT) found by tuning. docs/results.md says which have been measured.

# Classic control
CartPole:
  n_timesteps: 50_000
  net_arch: [64, 64]
  learning_rate: lin_1e-3
  learning_starts: 1000
Pendulum:
  n_timesteps: 20_000
  net_arch: [64, 64]
  learning_rate: 1e-3
MountainCarContinuous:
  n_timesteps: 50_000
  net_arch: [64, 64]
  buffer_size: 50_000
  batch_size: 512
  learning_starts: 0
  train_freq: 32
  gradient_steps: 32
  gamma: 0.9999
  tau: 0.01
  ent_coef: 0.1
  use_sde: true
  log_std_init: -3.67

# Box2D
LunarLanderContinuous: &lander
  n_timesteps: 500_000
  net_arch: [400, 300]
  learning_rate: lin_7.3e-4
  learning_starts: 10_000
  tau: 0.01
BipedalWalker: *lander

# MuJoCo
Ant: &mujoco
  n_timesteps: 1_000_000
  learning_starts: 10_000
HalfCheetah: *mujoco
Hopper: *mujoco
Walker2d: *mujoco
Swimmer:
  <<: *mujoco
  gamma: 0.999
Humanoid:
  <<: *mujoco
  n_timesteps: 2_000_000

# Tasks that need a memory. Choose one with the memory setting.
PendulumNoVel:
  n_timesteps: 15_000
  net_arch: [64, 64]
  learning_rate: 1e-3
  learning_starts: 1000
  train_freq: 2
  with_memory: {memory: {burn_in: 4, chunk_length: 8}}

# The two-wheel robot
any robot: &robot
  n_timesteps: 60_000
  net_arch: [64, 64]
  learning_rate: lin_1e-3
  batch_size: 128
  learning_starts: 1000
  n_steps: 3
  ent_coef: auto_0.1
  eval_freq: 20_000
rollick/TwoWheelBalance:
  <<: *robot
  n_timesteps: 20_000

# preset=fast, for the score in a fixed time. The first entry serves any task without its own.
fast: &fast
  n_timesteps: 1_000_000
  net_arch: [128, 128]
  layer_norm: critics
  normalize: {norm_obs: true, norm_reward: false}
  learning_rate: 1e-3
  batch_size: 128
  learning_starts: 5000
  train_freq: 2
  policy_delay: 2
  n_steps: 3
  ent_coef: auto_0.1
  eval_freq: 50_000
fast Walker2d: &fast_runner
  <<: *fast
  # Hopper keeps the first entry: with so little entropy, it can settle for diving forwards.
  ent_coef: auto_0.01
  target_entropy: -3
fast HalfCheetah:
  <<: *fast_runner
  n_steps: 1
fast LunarLanderContinuous:
  <<: *fast
  n_timesteps: 300_000
  n_steps: 1
fast BipedalWalker:
  <<: *fast
  n_timesteps: 300_000
fast Swimmer:
  <<: *fast
  gamma: 0.999
