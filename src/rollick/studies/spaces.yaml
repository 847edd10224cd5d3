# What tuning searches. A list holds choices; a mapping is a range, of integers if both ends are.
# `scale: log` spreads values evenly in their logarithm, and `scale: horizon` in that of 1 - value.

ppo:
  <<: &policy_gradient
    learning_rate: {low: 1e-5, high: 5e-3, scale: log}
    gamma: {low: 0.9, high: 0.9999, scale: horizon}
    ent_coef: {low: 1e-8, high: 0.05, scale: log}
    max_grad_norm: {low: 0.3, high: 2.0}
    net_arch: [[64], [64, 64], [128, 128]]
    activation_fn: [tanh, relu]
  n_steps: [64, 128, 256, 512, 1024, 2048]
  batch_size: [32, 64, 128, 256]
  n_epochs: [4, 10, 20]
  gae_lambda: {low: 0.8, high: 0.995, scale: horizon}
  clip_range: [0.1, 0.2, 0.3]
a2c: &a2c
  <<: *policy_gradient
  n_steps: [5, 8, 16, 32, 64, 128]
  gae_lambda: {low: 0.8, high: 0.9999, scale: horizon}
  vf_coef: {low: 0.1, high: 1.0}
  normalize_advantage: [false, true]
maa2c: *a2c
reinforce:
  <<: *policy_gradient
  n_steps: [1, 128, 512]

dqn: &dqn
  <<: &replay
    learning_rate: {low: 1e-5, high: 5e-3, scale: log}
    gamma: {low: 0.9, high: 0.9999, scale: horizon}
    batch_size: [64, 128, 256]
    net_arch: [[64, 64], [128, 128], [256, 256]]
    n_steps: [1, 3, 5]
  train_freq: [1, 4, 16]
  gradient_steps: [1, 2, 4]
  target_update_interval: {low: 50, high: 10000, scale: log}
  exploration_fraction: {low: 0.02, high: 0.5}
  exploration_final_eps: {low: 0.0, high: 0.15}
  double_q: [false, true]
qrdqn:
  <<: *dqn
  n_quantiles: [10, 25, 50]
sac: &sac
  <<: *replay
  tau: {low: 0.001, high: 0.08, scale: log}
tqc:
  <<: *sac
  n_quantiles: [15, 25, 35]
  top_quantiles_to_drop_per_net: {low: 0, high: 5}
crossq:
  <<: *replay
  policy_delay: [1, 2, 3]
td3: &td3
  <<: *sac
  noise_type: [normal, ornstein-uhlenbeck]
  noise_std: {low: 0.02, high: 0.8, scale: log}
ddpg: *td3
td7:
  <<: *replay
  embedding_dim: [64, 128, 256]
  noise_std: {low: 0.02, high: 0.8, scale: log}
iql:
  <<: *sac
  expectile: {low: 0.5, high: 0.95}
  beta: {low: 0.3, high: 10.0, scale: log}
td3bc:
  <<: *sac
  alpha: {low: 0.5, high: 20.0, scale: log}

# These join an algorithm's where the option is on.
with_memory:
  memory.dim: [32, 64, 128]
  memory.layers: [1, 2]
  memory.chunk_length: [8, 16, 32]
with_transformer:
  memory.heads: [2, 4]
  memory.length: [8, 16, 32, 64]
with_curiosity:
  curiosity.int_coef: {low: 0.1, high: 4.0, scale: log}
  curiosity.int_gamma: {low: 0.9, high: 0.999, scale: horizon}
with_distillation:
  curiosity.update_proportion: [0.1, 0.25, 0.5, 1.0]
  curiosity.target_scale: {low: 1.0, high: 5.0}
with_episodic:
  curiosity.int_coef: [lin_0.03, lin_0.1, lin_0.3, lin_1]
with_her:
  her.n_sampled_goal: {low: 1, high: 8}
  her.goal_selection_strategy: [future, final, episode]
