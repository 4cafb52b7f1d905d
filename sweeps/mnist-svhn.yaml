# MNIST to SVHN, in minutes on a CPU. `digits` has the papers' scale, for GPUs.
name: mnist-svhn
domains: {mnist: mnist, svhn: svhn}
tasks: [mnist->svhn]
input: {grey: true, size: 24}
model: {name: compact, instance_norm: true, dropout: 0.3}
# House numbers may be dark on light, and MNIST has only light on dark.
train: {steps: 1300, batch_size: 64, lr: 3e-3, jitter: true, invert: true}
methods:
  source_only: {trials: 1}
  cuda:
    trials: 2
    target_weight: {log_uniform: [0.3, 0.7]}
    source_weight: 0
    target_fakes_weight: 0
    prior: uniform
    prior_rows: 2000
