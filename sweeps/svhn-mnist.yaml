# SVHN to MNIST without a GPU. On a CPU, many steps of a small network beat few of a large one.
name: svhn-mnist
domains: {svhn: svhn, mnist: mnist}
tasks: [svhn->mnist]
input: {grey: true, size: 24}
model: {name: compact, instance_norm: true, dropout: 0.3}
train: {steps: 2400, batch_size: 64, lr: 3e-3, jitter: true}
methods:
  source_only: {trials: 1}
  cuda:
    trials: 2
    source_weight: 0
    target_fakes_weight: 0
    prior: uniform
    prior_rows: 2000
  dirt_t:
    from: cuda
    trials: 2
    train: {steps: 1500, lr: 1e-3}
    target_weight: 0.1
    radius: {log_uniform: [1.8, 2.5]}
