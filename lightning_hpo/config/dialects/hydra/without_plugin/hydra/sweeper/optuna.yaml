# Lets Hydra compose a config that selects the Optuna sweeper, where that plugin is not installed.
defaults:
  - optional sampler: tpe
