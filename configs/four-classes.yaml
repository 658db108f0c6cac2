# FairCXRnet's four classes, from sites that each have only some of them.
# The result will say that covid19 cannot be told from hannover's scanner.
task:
  classes: [normal, pneumonia, tuberculosis, covid19]
sites:
  shenzhen: {data: ../cohorts/shenzhen/manifest.csv}
  montgomery: {data: ../cohorts/montgomery/manifest.csv}
  bethesda: {data: ../cohorts/bethesda/manifest.csv}
  guangzhou: {data: ../cohorts/guangzhou/manifest.csv}
  hannover: {data: ../cohorts/hannover/manifest.csv}
