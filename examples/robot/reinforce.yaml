# What is left out comes from the tuned preset that `rollick train` uses for this learner.
run:
  name: reinforce-bridge
model:
  name: Reinforce
environment:
  environment_type: SLOPE
  goal_type: distance
  x_distance_to_goal: 40
testing:
  num_test_episodes: 100
  record_video: true
hyperparameter_tuning:
  type: model
  tuning_variable: gamma
  value_list: [0.9, 0.97, 0.99]
