# Keys are environment ids without their version. Many values are those that RL Baselines3 Zoo
# (DLR-RM/rl-baselines3-zoo, MIT) found by tuning. docs/results.md says which have been measured.
# ddpg uses this file too.

# Classic control
Pendulum:
  n_timesteps: 20_000
  net_arch: [64, 64]
  gamma: 0.98
  learning_starts: 1000
MountainCarContinuous:
  n_timesteps: 300_000
  noise_type: ornstein-uhlenbeck
  noise_std: 0.5

# Box2D
LunarLanderContinuous: &lander
  n_timesteps: 300_000
  gamma: 0.98
  buffer_size: 200_000
  learning_starts: 10_000
BipedalWalker:
  <<: *lander
  n_timesteps: 1_000_000

# MuJoCo
Ant: &mujoco
  n_timesteps: 1_000_000
  learning_starts: 10_000
HalfCheetah: *mujoco
Hopper: *mujoco
Walker2d: *mujoco
Swimmer:
  <<: *mujoco
  gamma: 0.9999
Humanoid:
  <<: *mujoco
  n_timesteps: 2_000_000

# Tasks that need a memory. Choose one with the memory setting.
PendulumNoVel:
  n_timesteps: 20_000
  net_arch: [64, 64]
  gamma: 0.98
  learning_starts: 1000
  train_freq: 2
  with_memory: {memory: {burn_in: 4, chunk_length: 8}}
