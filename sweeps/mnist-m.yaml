# MNIST to MNIST-M without a GPU. On a CPU, many steps of a small network beat few of a large one.
name: mnist-m
domains: {mnist: mnist, mnist_m: mnist_m}
tasks: [mnist->mnist_m]
input: {size: 28}
model: {name: dann, instance_norm: true, dropout: 0.2}
train: {steps: 6000, batch_size: 32}
methods:
  source_only: {trials: 1}
  vada: {trials: 1, domain_weight: 1, source_weight: 0, target_weight: 0.02, radius: 0.7}
  dirt_t: {trials: 1, train: {steps: 1500, lr: 5e-4}, radius: 1.2, teacher_weight: 0.02}
