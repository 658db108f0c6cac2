# KL-regularised group DRO with its paper's optimiser, encoder and sex × class groups.
# The paper classifies CT volumes; this applies its objective to X-rays.
task:
  classes: [normal, tuberculosis]
sites:
  shenzhen: {data: ../cohorts/shenzhen/manifest.csv}
  montgomery: {data: ../cohorts/montgomery/manifest.csv}
warm_start: false
site_standardisation: false
model: {encoder: mobilevit_xxs, pooling: average, pooled_stages: 1}
rounds: 50
training:
  local_steps: 50
  batch_size: 8
  learning_rate: 1.0e-4
  head_learning_rate: 1.0e-4
  weight_decay: 1.0e-4
  schedule: cosine
  unfrozen: 1
  batch_norm: shared
dro:
  groups: [sex, class]
  alpha: 0.5                  # 0 is plain group DRO; large values weigh all groups equally
  step_size: 0.01             # η
selection: {method: loss, patience: 10}
