# Three labelled hospitals, with every default. Paths are relative to this file.
task:
  classes: [normal, tuberculosis]
sites:
  shenzhen: {data: ../cohorts/shenzhen/manifest.csv}
  montgomery: {data: ../cohorts/montgomery/manifest.csv}
  delhi: {data: ../cohorts/delhi/manifest.csv}
