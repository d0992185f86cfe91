# Euclid's official Fisher forecast for flat w0–wa (IST:F, arXiv:1910.09273), at its pessimistic cuts.
#   Shear alone:  --set survey.probes=[shear]
#   Optimistic:   --set survey.cuts.shear.ell_max=5000 --set survey.cuts.cross.ell_max=3000 --set survey.cuts.clustering.ell_max=3000
name: euclid_istf
seed: 1

parameters:
  Omega_m: {fiducial: 0.32}
  Omega_b: {fiducial: 0.05}
  h:       {fiducial: 0.67}
  n_s:     {fiducial: 0.96}
  sigma8:  {fiducial: 0.815583}
  m_nu:    0.06
  w0:      {fiducial: -1}
  wa:      {fiducial: 0}
  A_IA:    {fiducial: 1.72}
  eta_IA:  {fiducial: -0.41}
  beta_IA: {fiducial: 2.17}
  b_1:     {fiducial: 1.0998}     # √(1 + z) at the middle of each bin
  b_2:     {fiducial: 1.2202}
  b_3:     {fiducial: 1.2724}
  b_4:     {fiducial: 1.3166}
  b_5:     {fiducial: 1.3581}
  b_6:     {fiducial: 1.3998}
  b_7:     {fiducial: 1.4446}
  b_8:     {fiducial: 1.4965}
  b_9:     {fiducial: 1.5652}
  b_10:    {fiducial: 1.743}

model:
  nonlinear: halofit
  galaxy_bias: step
  ell: {min: 10, max: 5000, bins: 62}   # with edges close to 750, 1500 and 3000
  # [z, ⟨L⟩/L*]: points read off the IST:F curve. The path of its table may stand here instead.
  luminosity: [[0, 0.04], [0.08, 0.127], [0.2, 0.19], [0.32, 0.131], [0.4, 0.185], [0.48, 0.208],
               [0.56, 0.277], [0.72, 0.482], [0.88, 0.481], [1.12, 0.613], [1.28, 0.794],
               [1.6, 1.243], [1.76, 1.425], [2.0, 1.61], [2.5, 1.83]]

survey:
  f_sky: 0.3636                   # 15,000 square degrees
  n_gal: [3, 3, 3, 3, 3, 3, 3, 3, 3, 3]
  sigma_e: 0.3
  cuts:
    shear:      {ell_max: 1500}
    cross:      {ell_max: 750}
    clustering: {ell_max: 750}

stages:
  nz:
    z_median: 0.9
    z_cut: 2.5
    edges: [0.001, 0.418, 0.560, 0.678, 0.789, 0.900, 1.019, 1.155, 1.324, 1.576, 2.5]
  fiducial:   {needs: [nz]}
  covariance: {needs: [fiducial]}
  fisher:     {needs: [nz, covariance]}
  report:     {needs: [fisher]}
