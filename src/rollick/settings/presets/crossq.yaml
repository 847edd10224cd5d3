# Keys are environment ids without their version. Many values are those that RL Baselines3 Zoo
# (DLR-RM/rl-baselines3-zoo, MIT) found by tuning. docs/results.md says which have been measured.

Pendulum:
  n_timesteps: 20_000
  net_arch: [64, 64]
  policy_delay: 2

LunarLanderContinuous: &box2d
  n_timesteps: 200_000
  learning_starts: 10_000
BipedalWalker:
  <<: *box2d
  gamma: 0.98

Ant: &mujoco
  n_timesteps: 1_000_000
  learning_starts: 5000
HalfCheetah: *mujoco
Hopper: *mujoco
Walker2d: *mujoco
Humanoid: *mujoco
Swimmer:
  <<: *mujoco
  gamma: 0.999
