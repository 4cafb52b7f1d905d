# USPS and MNIST in both directions, for a laptop without a GPU. Both get the same settings.
name: usps-mnist
domains: {usps: usps, mnist: mnist}
tasks: all
train: {steps: 1400, batch_size: 64, lr: 3e-3, jitter: true}
methods:
  source_only: {trials: 1}
  cuda:
    trials: 2
    source_weight: 0
    target_fakes_weight: {log_uniform: [0.2, 0.5]}
    prior_rows: 2000
    fakes: generator
    generator_width: 16
    generator_lr: {log_uniform: [5e-4, 2e-3]}
    kernel_scale: {log_uniform: [0.7, 1.5]}
  vada:
    trials: 1
    train: {steps: 1000, lr: 2e-3}
    source_weight: 0
    target_weight: 0.3
    radius: 2
  dirt_t:
    from: cuda
    trials: 2
    train: {steps: 600, lr: 1e-3}
    target_weight: 0.1
    radius: {log_uniform: [1.5, 2.5]}
