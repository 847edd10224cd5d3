model:
  name: sac
  learning_rate_actor: 0.003
  learning_rate_critic: 0.001
  batch_size: 8
  hidden_layer_size:
  - 8
  weight_decay:
  - 0.001
  dropout_rate:
  - 0.1
  tau: 0.1
training:
  max_steps_per_episode: 25
  base_results_dir: logs
rollick:
  batch_size: 16
  buffer_size: 150
  eval_freq: -1
  learning_starts: 30
config_path: robot.yaml
mode: train
load_model_weights_path: null
