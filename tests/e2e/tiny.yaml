# The whole graph on a two-bin survey, with a coarse solver.
name: tiny
seed: 1
parameters:
  H0: 67
  omega_b: 0.022
  omega_cdm: {fiducial: 0.12}
  n_s: {fiducial: 0.96}
  ln_1e10_A_s: {fiducial: 3.05}
  A_IA: 1.7
  b_1: {fiducial: 1.2}
  b_2: 1.6
model:
  ell: {min: 20, max: 1000, bins: 6}
  precision: {solver: {k_max: 5, k_sampling: 0.5, neutrino_multipoles: 8, neutrino_momenta: 3}}
survey:
  f_sky: 0.35
stages:
  nz: {bins: 2}
  fiducial: {needs: [nz]}
  covariance: {needs: [fiducial]}
  observation: {needs: [fiducial, covariance]}
  fisher: {needs: [nz, covariance]}
  priors: {needs: [fisher]}
  emulator: {needs: [priors], fresh_points: 4}
  emulator_check: {needs: [emulator, nz, covariance], count: 3}
  simulations: {needs: [nz, priors, emulator], count: 2000}
  pca: {needs: [simulations, covariance]}
  train: {needs: [pca], parameters: [omega_cdm, sigma8]}
  posterior: {needs: [train, observation]}
  coverage: {needs: [train], count: 200}
  mh: {needs: [nz, priors, emulator, covariance, observation, fisher], effective_samples: 500, r_minus_1: 0.05}
  nested: {needs: [nz, priors, emulator, covariance, observation], live_points: 60, effective_samples: 500}
  report: {needs: [fisher, posterior, coverage, emulator_check, mh, nested]}
  sacc: {needs: [observation, covariance]}
