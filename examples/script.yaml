command: python train.py --epochs 15
hyperopt:
  metric: val_acc
  goal: maximize
  budget: 5
  parameters:
    lr: {type: float, low: 1e-4, high: 1, scale: log}
    width: {type: int, low: 16, high: 256}
