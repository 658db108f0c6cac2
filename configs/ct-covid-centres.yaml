# The CT paper's first task: COVID-19 at four centres, with group DRO over the centres.
# The table has the columns image (a folder of numbered slices), label and centre, and may have
# split. Each centre becomes a simulated site.
task:
  modality: ct
  classes: [non-covid, covid]
sites:
  centre: {data: ../cohorts/ct-covid/manifest.csv, split_by: centre}
warm_start: false
site_standardisation: false
model:
  encoder: mobilevit_xxs
  image_size: 224
  volume:
    depth: 64
    aggregator: transformer     # or mean, attention
    transformer_gain: 1
    layer_norm: true
    dropout: 0.3
rounds: 50
warmup_rounds: 5
training:
  local_steps: 38               # about one epoch of the paper's 1,222 scans, over four sites
  batch_size: 8
  learning_rate: 1.0e-4
  weight_decay: 1.0e-4
  schedule: cosine
  unfrozen: 1
  batch_norm: shared
dro:
  groups: [site]
  alpha: 0.5                    # 0 is plain group DRO; large values weigh all groups equally
  step_size: 0.01               # η
selection: {method: loss, patience: 10}
