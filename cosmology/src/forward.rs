//! The forward model: parameters in, noiseless spectra out.

use std::sync::OnceLock;

use lssflow_numerics::simd;
use ndarray::{Array1, Array2, aview1};

use crate::background::{Background, Contents};
use crate::halofit::{Halofit, Today};
use crate::hmcode::{Feedback, HmCode};
use crate::layout::DataLayout;
use crate::limber::{LineOfSight, Weights};
use crate::mesh::Mesh;
use crate::model::{GalaxyBias, Model, Nonlinear};
use crate::moved::{Movement, Mover, Steps};
use crate::parameters::{Galaxies, Parameter, Point};
use crate::power::{LinearPower, PowerGrid, Primordial, Transfer};
use crate::redshifts::{RedshiftBins, Samples};
use crate::response::Response;
use crate::tracers::{Tracers, movement};
use crate::windows::Windows;
use crate::{Error, Result};

/// The growth factor is read at this wavenumber, where neutrinos cluster like matter.
const GROWTH_WAVENUMBER: f64 = 1e-3;

pub struct Prediction {
    /// C_ℓ, [ℓ, spectrum].
    pub spectra: Array2<f64>,
    /// In the order of [`crate::parameters::Derived::ALL`].
    pub derived: [f64; 3],
    /// As given, or as σ8 implies.
    pub ln_1e10_amplitude: f64,
}

enum Power {
    Linear,
    Solver,
    Halofit(Box<Halofit>),
    HmCode(Box<HmCode>),
}

/// Holds all that does not depend on the parameters.
pub struct ForwardModel {
    pub layout: DataLayout,
    pub grid: PowerGrid,
    pairs: Vec<(usize, usize)>,
    windows: Option<Windows>,
    /// Every distinct bin.
    bins: RedshiftBins,
    lens_centres: Vec<f64>,
    /// Where one lens bin's bias gives way to the next.
    lens_steps: Vec<f64>,
    bias_rule: GalaxyBias,
    /// On the redshift nodes.
    luminosity: Option<Vec<f64>>,
    spin_prefactor: bool,
    sight: LineOfSight,
    mover: OnceLock<Mover>,
    redshift_weights: Array2<f64>,
    power: Power,
    response: Option<Response>,
}

impl ForwardModel {
    /// With `windows`, the model's own multipoles are unused.
    pub fn new(model: &Model, samples: &Samples, windows: Option<&Windows>) -> Result<Self> {
        let ((bins, bin_of), [_, lenses]) = (samples.stacked()?, samples.both());
        bins.check_within(model.z.max)?;
        lenses
            .filter(|_| model.galaxy_bias != GalaxyBias::PerBin)
            .map_or(Ok(()), RedshiftBins::check_order)?;
        let layout = windows.map_or_else(
            || DataLayout::new(samples.counts(), &model.ell),
            |windows| windows.layout(samples.counts()),
        );
        let grid = PowerGrid::new(model.z.max, &model.precision.solver);
        let sight = LineOfSight::new(&bins, bin_of, [model.z.min, model.z.max], model.precision.limber_nodes);
        Ok(Self {
            pairs: layout.pairs(),
            windows: windows.cloned(),
            lens_centres: lenses.map(|lenses| lenses.centres.clone()).unwrap_or_default(),
            lens_steps: lenses.map(|lenses| lenses.steps.clone()).unwrap_or_default(),
            bias_rule: model.galaxy_bias,
            luminosity: model.luminosity.as_ref().map(|table| table.at(&sight.z)).transpose()?,
            spin_prefactor: model.spin_prefactor,
            mover: OnceLock::new(),
            response: model.response.clone(),
            redshift_weights: grid.redshift_weights(&sight.z),
            power: match model.nonlinear {
                Nonlinear::Linear => Power::Linear,
                Nonlinear::Solver => Power::Solver,
                Nonlinear::Halofit => Power::Halofit(Halofit::new(&grid).into()),
                Nonlinear::Hmcode => Power::HmCode(HmCode::new(&grid).into()),
            },
            layout,
            grid,
            bins,
            sight,
        })
    }

    /// Also returns σ8 and ln(10¹⁰ A_s), of which the point gives one.
    fn linear_power(
        &self,
        point: &Point,
        background: &Background,
        transfer: &Transfer,
    ) -> Result<(LinearPower<'_>, [f64; 2])> {
        const TRIAL_AMPLITUDE: f64 = 3.0;
        let wanted = point.0.get(&Parameter::Sigma8).copied();
        let ln_1e10_amplitude =
            if wanted.is_some() { TRIAL_AMPLITUDE } else { point.get(Parameter::LnAmplitude)? };
        let primordial =
            Primordial { ln_1e10_amplitude, spectral_index: point.get(Parameter::SpectralIndex)? };
        let mut linear = LinearPower::new(&self.grid, &background.universe, transfer, primordial);
        let sigma8 = linear.sigma(800.0 / background.universe.h0);
        let Some(wanted) = wanted else { return Ok((linear, [sigma8, ln_1e10_amplitude])) };
        let ln_factor = 2.0 * (wanted / sigma8).ln();
        linear.rescale(ln_factor);
        Ok((linear, [wanted, ln_1e10_amplitude + ln_factor]))
    }

    /// In Mpc³. Each row of the mesh has its `contents`.
    fn nonlinear_power(
        &self,
        (point, transfer): (&Point, &Transfer),
        (background, linear): (&Background, &LinearPower),
        contents: &[Contents],
        mesh: &Mesh,
    ) -> Result<Array2<f64>> {
        let variance = match &self.power {
            Power::Linear => linear.sample(&linear.splines, mesh.weights, mesh),
            Power::Solver => {
                let lacking = || Error::Invalid("the solver has no non-linear power of its own".into());
                linear.sample(
                    &linear.boosted(transfer.boost(&self.grid).ok_or_else(lacking)?),
                    mesh.weights,
                    mesh,
                )
            }
            Power::Halofit(halofit) => {
                let neutrinos =
                    background.neutrino_fraction() / transfer.densities(&self.grid, background, 0.0).1;
                halofit.variance(
                    Today { h: background.universe.little_h(), neutrinos },
                    linear,
                    contents,
                    mesh,
                )
            }
            Power::HmCode(_) if transfer.largest_departure(&self.grid) > 0.005 => {
                return Err(Error::Invalid(format!(
                    "our HMcode assumes a w0–wa expansion, but the solver's is another at {point}; use `model.nonlinear: solver`"
                )));
            }
            Power::HmCode(hmcode) => {
                let feedback = point.0.get(&Parameter::AgnTemperature).copied().map(Feedback);
                hmcode.variance(background, linear, feedback, mesh)
            }
        };
        Ok(mesh.power(variance))
    }

    /// Linear and non-linear P(k, z) in Mpc³, before any response, each as [z, k], for redshifts in the model's range.
    pub fn matter_power(
        &self,
        point: &Point,
        transfer: &Transfer,
        k: &[f64],
        z: &[f64],
    ) -> Result<[Array2<f64>; 2]> {
        let background = Background::new(&point.universe()?);
        let ((linear, _), weights) =
            (self.linear_power(point, &background, transfer)?, self.grid.redshift_weights(z));
        let contents =
            Vec::from_iter(z.iter().map(|&z| transfer.densities(&self.grid, &background, z).0.contents()));
        let mesh = Mesh::new(z, weights.view(), Array1::ones(z.len()), k);
        let nonlinear = self.nonlinear_power((point, transfer), (&background, &linear), &contents, &mesh)?;
        Ok([mesh.power(linear.sample(&linear.splines, mesh.weights, &mesh)), nonlinear]
            .map(|power| power.as_standard_layout().into_owned()))
    }

    /// `None` if the distributions serve as they are.
    fn moved_weights(&self, point: &Point, biases: &[f64]) -> Result<Option<Weights>> {
        let has_steps = self.bias_rule == GalaxyBias::Step && !biases.is_empty();
        if !has_steps && !point.0.keys().any(|key| matches!(key, Parameter::Shift(..) | Parameter::Width(..)))
        {
            return Ok(None);
        }
        let samples =
            [(Galaxies::Sources, self.layout.source_bins), (Galaxies::Lenses, self.layout.lens_bins)];
        let movements = samples
            .into_iter()
            .flat_map(|(galaxies, bins)| (1..=bins).map(move |bin| movement(point, galaxies, bin)));
        let movements: Vec<Movement> = movements.collect::<Result<_>>()?;
        let steps = has_steps.then_some(Steps {
            first_field: self.layout.source_bins,
            edges: &self.lens_steps,
            biases,
        });
        let is_moved = has_steps || movements.iter().any(|&movement| movement != Movement::NONE);
        Ok(is_moved.then(|| {
            self.mover.get_or_init(|| Mover::new(&self.sight, &self.bins)).weights(&movements, steps)
        }))
    }

    /// ln D(z) on the redshift nodes.
    fn ln_growth(&self, linear: &LinearPower) -> Array1<f64> {
        let large_scale = linear.ln_variance(GROWTH_WAVENUMBER);
        self.redshift_weights.dot(&(0.5 * (&large_scale - large_scale[0])))
    }

    /// √((ℓ + 2)!/(ℓ − 2)!)/(ℓ + ½)² for each shear field of a pair.
    fn apply_spin_prefactor(&self, spectra: &mut Array2<f64>, ell: &[f64]) {
        for (mut spectra, ell) in spectra.rows_mut().into_iter().zip(ell) {
            let factor =
                ((ell - 1.0).max(0.0) * ell * (ell + 1.0) * (ell + 2.0)).sqrt() / (ell + 0.5).powi(2);
            let of = |field: usize| if field < self.layout.source_bins { factor } else { 1.0 };
            spectra.iter_mut().zip(&self.pairs).for_each(|(value, &(a, b))| *value *= of(a) * of(b));
        }
    }

    /// `transfer` comes from a [`crate::solver::Solver`], for the point's universe on this grid.
    pub fn predict(&self, point: &Point, transfer: &Transfer) -> Result<Prediction> {
        let background = Background::new(&point.universe()?);
        let (linear, [sigma8, ln_1e10_amplitude]) = self.linear_power(point, &background, transfer)?;
        let densities = |z| transfer.densities(&self.grid, &background, z);
        let (geometry, sources) = (self.sight.geometry(densities), self.layout.source_bins);
        let omega_m = background.omega_m() * densities(0.0).1;

        let ell = self.windows.as_ref().map_or(&self.layout.ell, |windows| &windows.nodes);
        let mesh = Mesh::new(
            &self.sight.z,
            self.redshift_weights.view(),
            aview1(&geometry.distance).recip(),
            &Vec::from_iter(ell.iter().map(|ell| ell + 0.5)),
        );
        let mut power =
            self.nonlinear_power((point, transfer), (&background, &linear), &geometry.contents, &mesh)?;
        if let Some(response) = &self.response {
            power *= &response.at(point, &background)?.on(&mesh)?;
        }

        let biases: Vec<f64> =
            (1..=self.layout.lens_bins).map(|bin| point.get(Parameter::Bias(bin))).collect::<Result<_>>()?;
        let moved = self.moved_weights(point, &biases)?;
        let weights = moved.as_ref().unwrap_or(&self.sight.weights);
        let is_lensed = |field: usize| {
            field < sources || point.0.contains_key(&Parameter::CountSlope(field - sources + 1))
        };
        let efficiency = self.sight.lensing_efficiency(weights, &geometry.distance, is_lensed);
        let tracers = Tracers::new(point, (&background, omega_m), &self.sight.z, &geometry, efficiency);
        let mut kernels = tracers.shear(sources, self.ln_growth(&linear), self.luminosity.as_deref())?;
        kernels.extend(tracers.positions(sources, self.bias_rule, &self.lens_centres, &biases)?);

        let mut spectra = self.sight.spectra(weights, &geometry, &kernels, &self.pairs, power.view());
        if self.spin_prefactor {
            self.apply_spin_prefactor(&mut spectra, ell);
        }
        if let Some(windows) = &self.windows {
            spectra = windows.apply(spectra.view());
        }
        if !(simd::all_finite(spectra.as_slice_memory_order().expect("contiguous")) && sigma8.is_finite()) {
            return Err(Error::NotFinite { what: "a spectrum", parameters: point.to_string() });
        }
        Ok(Prediction {
            spectra,
            derived: [omega_m, sigma8, sigma8 * (omega_m / 0.3).sqrt()],
            ln_1e10_amplitude,
        })
    }
}
