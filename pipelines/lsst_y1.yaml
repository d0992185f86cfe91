# LSST year 1, 3x2pt in flat w0–wa, with the samples and cuts of the DESC science requirements
# (arXiv:1809.01669). The models of alignments and feedback, and their priors, are not that document's.
name: lsst_y1
seed: 1

parameters:
  Omega_m:     {fiducial: 0.3156, prior: {std: 0.2}}
  Omega_b:     {fiducial: 0.0492, prior: {std: 0.006}}
  h:           {fiducial: 0.6727, prior: {std: 0.063}}
  n_s:         {fiducial: 0.9645, prior: {std: 0.08}}
  sigma8:      {fiducial: 0.831, prior: {std: 0.14}}
  m_nu:        0.06
  w0:          {fiducial: -1, prior: {std: 0.8}}
  wa:          {fiducial: 0, prior: {std: 2}}
  log10_T_AGN: {fiducial: 7.8, prior: {std: 0.2}}
  A_IA:        {fiducial: 1, prior: {std: 2}}
  eta_IA:      {fiducial: 0, prior: {std: 2}}
  b_1:         {fiducial: 1.243}   # 1.05/D(z)
  b_2:         {fiducial: 1.37}
  b_3:         {fiducial: 1.508}
  b_4:         {fiducial: 1.653}
  b_5:         {fiducial: 1.802}
  m_1:         {fiducial: 0, prior: {std: 0.013}}
  m_2:         {fiducial: 0, prior: {std: 0.013}}
  m_3:         {fiducial: 0, prior: {std: 0.013}}
  m_4:         {fiducial: 0, prior: {std: 0.013}}
  m_5:         {fiducial: 0, prior: {std: 0.013}}
  dz_source_1: {fiducial: 0, prior: {std: 0.0025}}   # 0.002 (1 + z)
  dz_source_2: {fiducial: 0, prior: {std: 0.0029}}
  dz_source_3: {fiducial: 0, prior: {std: 0.0033}}
  dz_source_4: {fiducial: 0, prior: {std: 0.0038}}
  dz_source_5: {fiducial: 0, prior: {std: 0.0051}}
  dz_lens_1:   {fiducial: 0, prior: {std: 0.0066}}   # 0.005 (1 + z)
  dz_lens_2:   {fiducial: 0, prior: {std: 0.0075}}
  dz_lens_3:   {fiducial: 0, prior: {std: 0.0085}}
  dz_lens_4:   {fiducial: 0, prior: {std: 0.0095}}
  dz_lens_5:   {fiducial: 0, prior: {std: 0.0105}}
  width_source_1: {fiducial: 1, prior: {std: 0.05}}
  width_source_2: {fiducial: 1, prior: {std: 0.05}}
  width_source_3: {fiducial: 1, prior: {std: 0.05}}
  width_source_4: {fiducial: 1, prior: {std: 0.05}}
  width_source_5: {fiducial: 1, prior: {std: 0.05}}

model:
  nonlinear: hmcode
  galaxy_bias: per_bin
  spin_prefactor: true
  ell: {min: 20, max: 2866.3, bins: 15}   # the first 15 of 20 bins to 15,000

survey:
  f_sky: 0.2982                  # 12,300 square degrees
  n_gal:
    sources: 10
    lenses: [2.25, 3.1, 3.07, 2.6, 2.0]   # of 18 at all redshifts
  sigma_e: 0.26
  cuts:                          # for positions, k < 0.3 h/Mpc at each lens bin's mean redshift
    clustering:
      ell_max: &linear [263, 398, 522, 633, 732]
      pairs: auto
    cross:                       # sources at least 0.1 behind the lenses
      ell_max: *linear
      pairs: [[1, 2], [1, 3], [1, 4], [1, 5], [2, 3], [2, 4], [2, 5], [3, 4], [3, 5], [4, 5],
              [5, 5]]

stages:
  nz:
    sources: {z_0: 0.13, alpha: 0.78, z_cut: 3.5, bins: 5, range: [0, 3.5], photo_z: {f_out: 0, sigma_b: 0.05}}
    lenses:
      z_0: 0.26
      alpha: 0.94
      z_cut: 3.5
      edges: [0.2, 0.4, 0.6, 0.8, 1.0, 1.2]
      photo_z: {f_out: 0, sigma_b: 0.03}
  fiducial:       {needs: [nz]}
  covariance:     {needs: [fiducial]}
  observation:    {needs: [fiducial, covariance]}
  sacc:           {needs: [observation, covariance]}
  fisher:         {needs: [nz, covariance]}
  priors:         {needs: [fisher]}
  emulator:       {needs: [priors]}
  emulator_check: {needs: [emulator, nz, covariance]}
  simulations:    {needs: [nz, priors, emulator], count: 50_000}
  pca:            {needs: [simulations, covariance]}
  train:          {needs: [pca], parameters: [Omega_m, Omega_b, h, n_s, sigma8, w0, wa, S8]}
  posterior:      {needs: [train, observation]}
  coverage:       {needs: [train]}
  mh:             {needs: [nz, priors, emulator, covariance, observation, fisher], r_minus_1: 0.03}
  report:         {needs: [fisher, posterior, coverage, emulator_check, mh]}
