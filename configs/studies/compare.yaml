# fedcxr study compare configs/studies/compare.yaml --out studies/compare
#
# Was federating worth it? Everything outside `study` is a run's settings, shared by all methods.
task:
  classes: [normal, tuberculosis]
sites:                        # Sequential training visits them in this order.
  shenzhen: {data: ../../cohorts/shenzhen/manifest.csv}
  montgomery: {data: ../../cohorts/montgomery/manifest.csv}
  delhi: {data: ../../cohorts/delhi/manifest.csv}
model: {image_size: 128}      # to take minutes on a CPU
study:
  seeds: 3
  variants:                   # The others are compared with the first.
    fedcxr: {}
    warm start only: {rounds: 0}
  baselines: [local-only, fedavg, pooled, fine-tuning, sequential]
