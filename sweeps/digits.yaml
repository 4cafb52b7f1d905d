# The digit tasks of both papers, at their scale. It needs GPUs; usps-mnist.yaml does not.
name: digits
domains: {usps: usps, mnist: mnist, svhn: svhn, syn_numbers: syn_numbers, mnist_m: mnist_m}
tasks: [usps->mnist, mnist->usps, svhn->mnist, mnist->svhn, syn_numbers->svhn, mnist->mnist_m]
input: {grey: [svhn->mnist, mnist->svhn]}
train: {steps: 60000, batch_size: 256, lr: 1e-3, schedule: staircase, ramp: 0.1}
resources: {workers: auto, cache_mb: 2048}  # each trial is data-parallel over the GPUs found
methods:
  # The rows of Table III in Balgi and Dukkipati (2019), on the network that it gives each task
  ss: {method: source_only, trials: 1}
  ss+tu: &cuda
    method: cuda
    trials: 1
    source_weight: 0
    target_fakes_weight: 0
    prior: source
    prior_rows: 10000
  ss+tu+su: {<<: *cuda, source_weight: 1}
  ss+tu+su+ta: &fakes
    <<: *cuda
    trials: 2
    source_weight: 1
    target_fakes_weight: 1
    fakes: generator
    generator_lr: {log_uniform: [1e-4, 1e-3]}
    kernel_scale: {log_uniform: [0.5, 2]}
  ss+tu+su+sa: {<<: *fakes, target_fakes_weight: 0, source_fakes_weight: 1}
  ss+tu+su+sa+ta: {<<: *fakes, source_fakes_weight: 1}
  # Shu, Bui, Narui and Ermon (2018), with their grid
  vada:
    trials: 4
    model: {name: vada_small, instance_norm: {choice: [true, false]}}
    train: {steps: 80000, batch_size: 64, schedule: constant, average: 0.006}
    domain_weight: {choice: [0, 0.01]}
    source_weight: {choice: [0, 1]}
    target_weight: {choice: [0.01, 0.1]}
    radius: 3.5
  dirt_t:
    trials: 2
    train: {steps: 40000, batch_size: 64, schedule: constant, ramp: 0, average: 0.012}
    teachers: {choice: [8, 80]}
    radius: 3.5
ceiling: true
