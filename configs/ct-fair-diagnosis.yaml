# The CT paper's second task: four diagnoses, with group DRO over sex × class.
# The table has the columns image (a folder of numbered slices), label and sex, and may have split.
task:
  modality: ct
  classes: [adenocarcinoma, squamous, covid, normal]
sites:
  # The paper pools these scans. Leave out `split_into` to do the same.
  hospital: {data: ../cohorts/ct-diagnosis/manifest.csv, split_into: 2}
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
  local_steps: 46               # about one epoch of the paper's 734 scans, over two sites
  batch_size: 8
  learning_rate: 1.0e-4
  weight_decay: 1.0e-4
  schedule: cosine
  unfrozen: 1
  batch_norm: shared
# The paper's baselines are `dro: null`, alone and with `training.loss: focal`.
dro:
  groups: [sex, class]
  alpha: 0.5
  step_size: 0.01
selection: {method: loss, patience: 10}
