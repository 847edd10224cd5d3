# What `auto`'s candidates are made of. No value depends on a task's units.
# A candidate such as ppo+memory has its learner's `base`, that learner's entry for the kind
# of action, of budget (`ample` is from ten minutes) and of observation, and then each of its options.
# The base values are from benchmarks/auto_tuning.py.

ppo:
  base:
    n_envs: 16
    n_steps: 64
    batch_size: 256
    n_epochs: 5
    learning_rate: lin_2e-3_to_1e-4
    gae_lambda: 0.92
  discrete: {ent_coef: lin_0.03}
  continuous:
    n_envs: 8
    n_steps: 128
    n_epochs: 12
    learning_rate: lin_1e-3_to_1e-4
    gae_lambda: 0.95
    log_std_init: -1.1
  ample: {n_steps: 256, learning_rate: lin_5e-4_to_2e-5}
  flags: {activation_fn: relu}
  images: {n_envs: 8, n_steps: 128, ent_coef: lin_0.01, n_epochs: 3, learning_rate: lin_5e-4_to_5e-5, activation_fn: relu}
  long: {gamma: 0.999, gae_lambda: 0.98, n_steps: 256}
  short: {gamma: 0.95, gae_lambda: 0.7, n_steps: 64}
  noise: {log_std_init: 0.5}
  grid: {grid_cnn: true, n_epochs: 3, features_extractor_kwargs: {features_dim: 128}}
  memory:
    memory: {kind: gru, shared: true}
    previous_action: {reward: false}
    n_envs: 32
    n_steps: 64
    n_epochs: 4
    learning_rate: lin_2e-3_to_1e-4
    gae_lambda: 0.9
  curiosity: {curiosity: episodic, gamma: 0.995}
  novelty:
    curiosity: {kind: rnd, warm_up_rollouts: 10, int_coef: lin_1}
    gamma: 0.995
    gae_lambda: 0.95
    n_envs: 16
    n_steps: 128
    n_epochs: 4
    learning_rate: lin_7e-4_to_1e-4
    activation_fn: relu
  thrifty: {n_steps: 256, batch_size: 64, n_epochs: 10}

sac:
  base:
    n_envs: 8
    gradient_steps: 3
    net_arch: [64, 64]
    layer_norm: critics
    learning_rate: lin_4e-3_to_4e-4
    tau: 0.025
    buffer_size: 1_000_000
    batch_size: 96
    learning_starts: 2000
    policy_delay: 2
    n_steps: 3
    ent_coef: auto_0.01
  ample: {net_arch: [128, 128], learning_rate: lin_1e-3_to_2e-4, tau: 0.01, batch_size: 128}
  long: {gamma: 0.999}
  short: {gamma: 0.97, n_steps: 1}
  noise: {use_sde: true, sde_sample_freq: 32, log_std_init: -2}
  memory: {memory: {kind: gru, burn_in: 4, chunk_length: 8}, previous_action: {reward: false}}
  curiosity: {curiosity: episodic}
  her: {her: future, gamma: 0.98, n_steps: 1}
  thrifty: {gamma: 0.98, learning_rate: lin_2e-3_to_4e-4, tau: 0.01}

dqn:
  base:
    n_envs: 8
    train_freq: 1
    gradient_steps: 1
    net_arch: [64, 64]
    layer_norm: true
    learning_rate: lin_3e-3_to_2e-4
    buffer_size: 50_000
    batch_size: 128
    learning_starts: 2000
    n_steps: 4
    double_q: true
    target_update_interval: 600
    exploration_fraction: 0.05
    exploration_final_eps: 0.03
  ample: {net_arch: [128, 128], learning_rate: lin_1e-3_to_5e-5, buffer_size: 500_000}
  images: {learning_rate: 2e-4, batch_size: 32, net_arch: []}
  long: {gamma: 0.997}
  short: {gamma: 0.95, n_steps: 1}
  memory: {memory: {kind: gru, burn_in: 4, chunk_length: 8}, previous_action: {reward: false}}
  curiosity: {curiosity: episodic}
  her: {her: future, gamma: 0.98, n_steps: 1, buffer_size: 500_000}
  thrifty: {learning_rate: lin_1e-3_to_2e-4, target_update_interval: 100, exploration_fraction: 0.2}
