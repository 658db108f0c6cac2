# A hospital with no labels. Its presence switches the defaults to the transfer recipe.
task:
  classes: [normal, tuberculosis]
sites:
  shenzhen: {data: ../cohorts/shenzhen/manifest.csv}
  montgomery: {data: ../cohorts/montgomery/manifest.csv}
  delhi:
    data: ../cohorts/delhi/manifest.csv
    labels: evaluate-only     # they score the final model only; `none` if there are none
    prevalence: like-others   # or shares, such as {tuberculosis: 0.05}
