# Keys are environment ids without their version. MuJoCo's values are those of the paper.
# docs/results.md says which have been measured.

Pendulum:
  n_timesteps: 20_000
  net_arch: [64, 64]
  embedding_dim: 64
  learning_rate: 1e-3
  learning_starts: 1000
  gamma: 0.98
  target_update_interval: 100

Ant: &mujoco
  n_timesteps: 1_000_000
  learning_starts: 25_000
HalfCheetah: *mujoco
Hopper: *mujoco
Walker2d: *mujoco
Humanoid: *mujoco
