# For small images: the settings of the USPS and MNIST sweep, with fewer trials and steps.
model: {name: usps}
train: {steps: 500, batch_size: 64, lr: 3e-3, jitter: true}
methods:
  source_only: {trials: 1}
  cuda:
    trials: 2
    source_weight: 0
    target_fakes_weight: {log_uniform: [0.2, 0.5]}
    prior_rows: 2000
    fakes: generator
    generator_width: 16
    generator_lr: 1e-3
  vada: {trials: 1, train: {lr: 2e-3}, source_weight: 0, target_weight: 0.3, radius: 2}
