model:
  name: dqnma
  learning_rate_actor: 0.003
  batch_size: 8
  hidden_layer_size:
  - 8
  tau: 0.1
training:
  max_steps_per_episode: 25
  base_results_dir: logs
environment:
  environment_type: slope
rollick:
  batch_size: 16
  buffer_size: 150
  eval_freq: -1
  learning_starts: 30
config_path: robot.yaml
mode: train
load_model_weights_path: null
