# What area, depth, shape noise and cuts do to the forecast of lcdm.yaml.
name: survey_sweep
extends: lcdm.yaml

stages:
  train: {parameters: [H0, omega_b, omega_cdm, n_s, ln_1e10_A_s, Omega_m, sigma8]}

sweep:
  targets: [posterior, coverage, emulator_check]   # `--target mh` checks any of it with a sampler
  grids:
    area:        {survey.f_sky: [0.2, 0.25, 0.45]}
    depth:       {survey.n_gal: [20, 25, 40]}
    shape_noise: {survey.sigma_e: [0.26, 0.37]}
    shear_cut:   {survey.cuts.shear.ell_max: [500, 1000]}
  variants:
    no_large_scales: {survey.cuts.clustering.ell_min: 50, survey.cuts.cross.ell_min: 50}
    near_bins_cut:
      survey.cuts.spectra: {GG_1_1: {ell_max: 400}, GG_1_2: {ell_max: 500}, GG_2_2: {ell_max: 600}}
    no_shear: {survey.probes: [clustering, cross]}
    # Its errors outgrow the base's prior box, so it gets its own, and its own simulations.
    first_year: {survey.f_sky: 0.1, survey.n_gal: 20}
