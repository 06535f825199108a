model: {class_path: digits.Classifier, init_args: {lr: 1e-3, width: 64}}
data: {class_path: digits.Digits}
trainer: {max_epochs: 30}
hyperopt:
  metric: val_acc
  goal: maximize
  parameters:
    model.lr: {type: float, low: 1e-4, high: 1, scale: log}
    model.width: {type: int, low: 16, high: 256}
    model.dropout: {type: float, low: 0, high: 0.6}
    model.activation: {type: category, values: [relu, gelu, tanh]}
  # Without these two lines, the default search runs.
  sampler: {type: random, num_samples: 20}
  assessor: {type: curvefitting, start_step: 6}
