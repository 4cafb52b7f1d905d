# CIFAR-10 and STL-10 on their nine shared classes, in minutes on a CPU. `objects` is for GPUs.
name: cifar-stl
domains: {cifar9: cifar9, stl9: stl9}
tasks: all
input: {size: 24}
model: {name: compact, dropout: 0.1}
train: {steps: 1000, batch_size: 64, lr: 3e-3, crop_and_flip: true}
methods:
  source_only: {trials: 1}
  cuda:
    trials: 2
    target_weight: {log_uniform: [0.15, 0.3]}
    source_weight: 0
    target_fakes_weight: 0
    prior: uniform
    prior_rows: 2000
