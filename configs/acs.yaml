# A table of your own: ACSIncome (Ding et al. 2021), income over $50K by sex, with each state a site.
# docs/results.md says what the file holds.
data:
  name: table
  path: data/acs/acs_income_2018.csv
  label: PINCP
  sensitive: SEX
  site: STATE
  categorical: [COW, MAR, OCCP, POBP, RELP, RAC1P]
