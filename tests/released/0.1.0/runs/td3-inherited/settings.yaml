format_version: 1
preset: none
algo: td3
env: Pendulum-v1
n_timesteps: 106
n_episodes: null
seed: 0
n_envs: 1
vec_env: dummy
env_kwargs:
  max_episode_steps: 25
env_wrapper: []
gym_packages: []
atari: null
minigrid:
  pixels: false
  view_size: null
  tile_size: 28
  max_episode_steps: null
masked_indices:
- 1
normalize:
  norm_obs: false
  norm_reward: false
  clip_obs: 10.0
  clip_reward: 10.0
frame_stack: 1
replay_on_resume: null
gamma: 0.99
learning_rate: 0.003
critic_learning_rate: null
optimizer_class: adam
optimizer_kwargs:
  eps: null
  weight_decay: null
  betas:
  - 0.9
  - 0.999
  alpha: 0.99
activation_fn: relu
dropout: []
layer_weight_decay: []
memory: null
curiosity: null
trained_agent: runs/td3
pretrain_buffer: null
pretrain: null
features_extractor_class: null
features_extractor_kwargs: {}
backend: auto
compile: false
device: cpu
torch_deterministic: true
num_threads: 1
eval_env: null
eval_env_kwargs: null
eval_freq: -1
eval_episodes: 5
n_eval_envs: 1
save_freq: -1
autosave_seconds: 60.0
log_folder: logs
uuid: false
tensorboard_log: null
track: false
wandb_project_name: null
wandb_entity: null
wandb_group: null
wandb_tags: []
exp_name: null
capture_video: false
log_resources: false
log_interval: 4
verbose: 1
callback: []
buffer_size: 150
learning_starts: 30
batch_size: 16
train_freq:
- 1
- step
gradient_steps: 1
n_steps: 1
tau: 0.005
max_grad_norm: null
save_replay_buffer: false
her: null
net_arch:
  pi:
  - 8
  qf:
  - 8
n_critics: 2
noise_type: normal
noise_std: 0.1
noise_std_final: 0.0
policy_delay: 2
target_policy_noise: 0.2
target_noise_clip: 0.5
