# fedcxr study compare configs/studies/sweep.yaml --out studies/sweep
#
# A parameter sweep: every combination of the values is a variant.
task:
  classes: [normal, tuberculosis]
sites:
  shenzhen: {data: ../../cohorts/shenzhen/manifest.csv}
  montgomery: {data: ../../cohorts/montgomery/manifest.csv}
  delhi: {data: ../../cohorts/delhi/manifest.csv}
study:
  variants:
    no DRO: {}
  sweep:
    dro.alpha: [0, 0.1, 0.5, 1]
    dro.groups: [[site], [site, class]]
  baselines:                  # As a mapping, each takes settings of its own.
    local-only: {}
    fedavg: {rounds: 40}
