# LSST year 10, 3x2pt in flat w0–wa, with the samples and cuts of the DESC science requirements
# (arXiv:1809.01669). The models of alignments and feedback, and their priors, are not that document's.
name: lsst_y10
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
  b_1:         {fiducial: 1.092}   # 0.95/D(z)
  b_2:         {fiducial: 1.149}
  b_3:         {fiducial: 1.209}
  b_4:         {fiducial: 1.27}
  b_5:         {fiducial: 1.334}
  b_6:         {fiducial: 1.399}
  b_7:         {fiducial: 1.465}
  b_8:         {fiducial: 1.532}
  b_9:         {fiducial: 1.6}
  b_10:        {fiducial: 1.669}
  m_1:         {fiducial: 0, prior: {std: 0.003}}
  m_2:         {fiducial: 0, prior: {std: 0.003}}
  m_3:         {fiducial: 0, prior: {std: 0.003}}
  m_4:         {fiducial: 0, prior: {std: 0.003}}
  m_5:         {fiducial: 0, prior: {std: 0.003}}
  dz_source_1: {fiducial: 0, prior: {std: 0.0013}}   # 0.001 (1 + z)
  dz_source_2: {fiducial: 0, prior: {std: 0.0016}}
  dz_source_3: {fiducial: 0, prior: {std: 0.0019}}
  dz_source_4: {fiducial: 0, prior: {std: 0.0022}}
  dz_source_5: {fiducial: 0, prior: {std: 0.0031}}
  dz_lens_1:   {fiducial: 0, prior: {std: 0.0038}}   # 0.003 (1 + z)
  dz_lens_2:   {fiducial: 0, prior: {std: 0.0041}}
  dz_lens_3:   {fiducial: 0, prior: {std: 0.0044}}
  dz_lens_4:   {fiducial: 0, prior: {std: 0.0047}}
  dz_lens_5:   {fiducial: 0, prior: {std: 0.005}}
  dz_lens_6:   {fiducial: 0, prior: {std: 0.0053}}
  dz_lens_7:   {fiducial: 0, prior: {std: 0.0056}}
  dz_lens_8:   {fiducial: 0, prior: {std: 0.0059}}
  dz_lens_9:   {fiducial: 0, prior: {std: 0.0061}}
  dz_lens_10:  {fiducial: 0, prior: {std: 0.0064}}

model:
  nonlinear: hmcode
  galaxy_bias: per_bin
  spin_prefactor: true
  ell: {min: 20, max: 2866.3, bins: 15}   # the first 15 of 20 bins to 15,000

survey:
  f_sky: 0.3466                  # 14,300 square degrees
  n_gal:
    sources: 27
    lenses: [1.81, 2.56, 3.1, 3.42, 3.54, 3.52, 3.38, 3.18, 2.93, 2.65]   # of 48 at all redshifts
  sigma_e: 0.26
  cuts:                          # for positions, k < 0.3 h/Mpc at each lens bin's mean redshift
    clustering:
      ell_max: &linear [221, 294, 364, 431, 493, 553, 609, 662, 711, 758]
      pairs: auto
    cross:                       # sources at least 0.1 behind the lenses
      ell_max: *linear
      pairs: [[1, 2], [1, 3], [1, 4], [1, 5], [2, 2], [2, 3], [2, 4], [2, 5], [3, 2], [3, 3],
              [3, 4], [3, 5], [4, 3], [4, 4], [4, 5], [5, 3], [5, 4], [5, 5], [6, 3], [6, 4],
              [6, 5], [7, 4], [7, 5], [8, 4], [8, 5], [9, 4], [9, 5], [10, 5]]

stages:
  nz:
    sources: {z_0: 0.11, alpha: 0.68, z_cut: 3.5, bins: 5, range: [0, 3.5], photo_z: {f_out: 0, sigma_b: 0.05}}
    lenses:
      z_0: 0.28
      alpha: 0.9
      z_cut: 3.5
      edges: [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2]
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
