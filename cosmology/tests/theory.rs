//! The theory code against CAMB (fixtures from `peers/make_fixtures.py`) and against exact results.

use lssflow_cosmology::background::Background;
use lssflow_cosmology::covariance::GaussianCovariance;
use lssflow_cosmology::emulator::{Domain, Emulator};
use lssflow_cosmology::forward::ForwardModel;
use lssflow_cosmology::layout::DataLayout;
use lssflow_cosmology::limber::{Kernel, LineOfSight};
use lssflow_cosmology::model::{Luminosity, Model, Multipoles, Nonlinear};

use lssflow_cosmology::parameters::{Parameter, Point, Universe};
use lssflow_cosmology::power::PowerGrid;
use lssflow_cosmology::recombination::ThermalHistory;
use lssflow_cosmology::redshifts::{PhotoZ, RedshiftBins, Sample, Samples};
use lssflow_cosmology::solver::{NativeSolver, Solver};
use lssflow_cosmology::survey::Survey;
use lssflow_numerics::random::Stream;
use ndarray::{Array1, Array2};
use serde::Deserialize;

const EDGES: [f64; 11] = [0.001, 0.417, 0.5593, 0.677, 0.787, 0.899, 1.017, 1.153, 1.322, 1.573, 3.0];
const SAMPLE: Sample = Sample::with_median(0.9);
const UNIVERSE: Universe =
    Universe { h0: 67.0, omega_b: 0.022, omega_cdm: 0.12, m_nu: 0.06, w0: -1.0, wa: 0.0 };

#[derive(Deserialize)]
struct Case {
    point: Point,
    derived: [f64; 2],
    k: Vec<f64>,
    z: Vec<f64>,
    linear: Vec<f64>,
    nonlinear: Vec<f64>,
    electrons: Vec<(f64, f64)>,
}

fn worst_ratio<'a>(ours: impl IntoIterator<Item = &'a f64>, theirs: &[f64]) -> f64 {
    ours.into_iter().zip(theirs).map(|(ours, theirs)| (ours / theirs - 1.0).abs()).fold(0.0, f64::max)
}

#[test]
fn every_step_matches_camb() {
    let samples = Samples::Shared(SAMPLE.bins(&EDGES, &PhotoZ::default()).unwrap());
    let forward = ForwardModel::new(&Model::default(), &samples, None).unwrap();
    for name in ["fiducial", "heavy_neutrino", "crossing_w"] {
        let case: Case =
            serde_json::from_slice(&std::fs::read(format!("tests/fixtures/{name}.json")).unwrap()).unwrap();
        let universe = case.point.universe().unwrap();

        let history = ThermalHistory::new(&Background::new(&universe));
        let (electrons, expected): (Vec<f64>, Vec<f64>) =
            case.electrons.iter().map(|&(z, x)| (history.free_electrons(-z.ln_1p()), x)).unzip();
        assert!(worst_ratio(&electrons, &expected) < 0.01, "{name}: x_e {electrons:?}");

        let transfer = NativeSolver::default().transfer(&universe.point(), &forward.grid).unwrap();
        let [linear, nonlinear] = forward.matter_power(&case.point, &transfer, &case.k, &case.z).unwrap();
        assert!(worst_ratio(&linear, &case.linear) < 1e-3, "{name}: {}", worst_ratio(&linear, &case.linear));
        // CAMB switches halofit off below k = 0.005 h/Mpc.
        let entries = nonlinear.iter().zip(&case.nonlinear).zip(case.k.iter().cycle());
        let (ours, theirs): (Vec<f64>, Vec<f64>) =
            entries.filter(|(_, k)| **k > 0.005).map(|(pair, _)| pair).unzip();
        assert!(worst_ratio(&ours, &theirs) < 2e-3, "{name}: {}", worst_ratio(&ours, &theirs));

        let prediction = forward.predict(&case.point, &transfer).unwrap();
        assert!(worst_ratio(&prediction.derived, &case.derived) < 2e-4, "{name}: {:?}", prediction.derived);
        let expected = ndarray_npy::read_npy::<_, Array2<f32>>(format!("tests/fixtures/{name}.npy"))
            .unwrap()
            .mapv(f64::from);
        let covariance =
            GaussianCovariance::of_survey(&forward.layout, expected.view(), &Survey::default(), &samples)
                .unwrap();
        let mut error = (prediction.spectra - expected).into_flat().to_vec();
        covariance.whiten(&mut error);
        let chi2: f64 = error.iter().map(|entry| entry * entry).sum();
        assert!(chi2 < 0.5, "{name}: χ² = {chi2}");
    }
}

#[test]
fn the_corners_of_the_physical_range_give_finite_spectra() {
    let samples = Samples::Shared(SAMPLE.bins(&[0.1, 1.0, 2.0], &PhotoZ::default()).unwrap());
    let [forward, hmcode] = [Nonlinear::Halofit, Nonlinear::Hmcode].map(|nonlinear| {
        let model = Model {
            nonlinear,
            luminosity: Some(Luminosity::Table(vec![[0.0, 0.1], [2.0, 1.5]])),
            ..Model::default()
        };
        ForwardModel::new(&model, &samples, None).unwrap()
    });
    let physical = Parameter::GLOBAL
        .into_iter()
        .filter(|parameter| Parameter::ALTERNATIVES.iter().all(|pair| pair[1] != *parameter));
    let mut stream = Stream::new(1, "corners", 0);
    let mut corner = || {
        Point(
            physical
                .clone()
                .chain((1..=2).flat_map(Parameter::of_bin))
                .map(|name| (name, name.describe().range[usize::from(stream.uniform() < 0.5)]))
                .collect(),
        )
    };
    for point in
        std::iter::repeat_with(&mut corner).filter(|point| point.universe().unwrap().check().is_ok()).take(24)
    {
        let transfer = NativeSolver::default().transfer(&point, &forward.grid).unwrap();
        // δ rises with k, apart from baryon wiggles, so an instability would stand out.
        let today = transfer.0.row(0);
        assert!(
            today.iter().all(|&ln_contrast| ln_contrast < today[today.len() - 1] + 1.0 && ln_contrast < 14.0),
            "{point}"
        );
        forward.predict(&point, &transfer).unwrap();
        hmcode.predict(&point, &transfer).unwrap();
    }
}

#[test]
fn unphysical_universes_are_refused() {
    let grid = PowerGrid::new(4.0, &Default::default());
    let cases = [
        (Universe { omega_b: -0.02, ..UNIVERSE }, "omega_b"),
        (Universe { wa: 1.5, ..UNIVERSE }, "w0 + wa"),
        (Universe { h0: 41.0, omega_cdm: 0.3, ..UNIVERSE }, "Omega_m"),
    ];
    for (universe, cause) in cases {
        assert!(
            NativeSolver::default()
                .transfer(&universe.point(), &grid)
                .unwrap_err()
                .to_string()
                .contains(cause)
        );
    }
}

#[test]
fn equal_population_edges_match_the_paper_and_split_any_count_evenly() {
    let edges = SAMPLE.equal_edges(10, [0.001, 3.0]);
    assert!(edges.iter().zip(EDGES).all(|(ours, paper)| (ours - paper).abs() < 0.003), "{edges:?}");
    let edges = SAMPLE.equal_edges(13, [0.2, 2.0]);
    let count = |low: f64, high: f64| -> f64 {
        let step = (high - low) / 2000.0;
        (0..2000)
            .map(|i| low + (f64::from(i) + 0.5) * step)
            .map(|z| step * z * z * (-(z * 2f64.sqrt() / 0.9).powf(1.5)).exp())
            .sum()
    };
    assert!(edges.windows(2).all(|bin| (13.0 * count(bin[0], bin[1]) / count(0.2, 2.0) - 1.0).abs() < 1e-6));
}

/// With P = 1, against a sum over 40,000 redshifts.
#[test]
fn a_spike_a_step_and_noise_match_a_brute_force_integral() {
    let z: Vec<f64> = (0..=2000).map(|i| f64::from(i) * 1e-3).collect();
    let mut stream = Stream::new(1, "noise", 0);
    let table = Array2::from_shape_fn((3, z.len()), |(bin, i)| match bin {
        0 => f64::from(i == 313),
        1 => f64::from((450..700).contains(&i)),
        _ => stream.uniform() * f64::from(i > 200),
    });
    let (bins, background) = (RedshiftBins::from_table(z, table).unwrap(), Background::new(&UNIVERSE));
    let sight = LineOfSight::new(&bins, vec![0, 1, 2], [0.01, 4.0], 128);
    let geometry = sight.geometry(|z| (background.densities(-z.ln_1p()), 1.0));
    let efficiency = sight.lensing_efficiency(&sight.weights, &geometry.distance, |_| true);
    let zeros = vec![0.0; 128];
    let lensing = |bin| Kernel {
        field: bin,
        smooth: (&efficiency.row(bin) * &ndarray::aview1(&geometry.distance)).to_vec(),
        local: zeros.clone(),
    };
    let clustering = |bin| Kernel { field: bin, smooth: zeros.clone(), local: geometry.hubble.clone() };
    let kernels: Vec<Kernel> = (0..3).map(lensing).chain((0..3).map(clustering)).collect();
    let pairs: Vec<(usize, usize)> = (0..6).flat_map(|a| (0..6).map(move |b| (a, b))).collect();
    let ours = sight.spectra(&sight.weights, &geometry, &kernels, &pairs, Array2::ones((128, 1)).view());

    let dz = 5e-5;
    let fine = Array1::from_shape_fn(40_000, |i| (i as f64 + 0.5) * dz);
    let hubble = fine.mapv(|z| background.hubble(z));
    let mut distance = dz / &hubble;
    distance.accumulate_axis_inplace(ndarray::Axis(0), |before, own| *own += before);
    distance -= &(0.5 * dz / &hubble);
    let mut brute = Array2::zeros((6, fine.len()));
    for bin in 0..3 {
        let (table, mut beyond, mut inverse) = (bins.density.row(bin).to_vec(), 0.0, 0.0);
        for i in (0..fine.len()).rev().take_while(|&i| fine[i] > 0.01) {
            let n = lssflow_numerics::interpolate::linear(&bins.z, &table, fine[i]);
            (beyond, inverse) = (beyond + n * dz, inverse + n * dz / distance[i]);
            (brute[[bin, i]], brute[[3 + bin, i]]) =
                (distance[i] * (beyond - distance[i] * inverse), n * hubble[i]);
        }
    }
    let brute = (&brute * (dz / (&hubble * distance.pow2()))).dot(&brute.t());
    for (&(a, b), ours) in pairs.iter().zip(ours.row(0)) {
        let error = (ours - brute[[a, b]]).abs() / (brute[[a, a]] * brute[[b, b]]).sqrt();
        assert!(error < 1e-3, "kernels {a} and {b} are off by {error}");
    }
}

#[test]
fn whitening_inverts_the_textbook_covariance_of_whatever_is_kept() {
    let layout = DataLayout::new([2, 2], &Multipoles { min: 100.0, max: 200.0, bins: 1 });
    assert_eq!(
        layout.labels().join(" "),
        "LL_1_1 LL_1_2 LL_2_2 GL_1_1 GL_1_2 GL_2_1 GL_2_2 GG_1_1 GG_1_2 GG_2_2"
    );
    let mut stream = Stream::new(1, "covariance", 0);
    let root = Array2::from_shape_simple_fn((4, 6), || stream.normal());
    let (t, pairs) = (root.dot(&root.t()), layout.pairs());
    let textbook = Array2::from_shape_fn((10, 10), |(i, j)| {
        let ((a, b), (c, d)) = (pairs[i], pairs[j]);
        (t[[a, c]] * t[[b, d]] + t[[a, d]] * t[[b, c]]) / 7.0
    });
    let is_zero = |matrix: Array2<f64>| matrix.abs().sum() < 1e-9;
    // Every subset of the ten spectra.
    for subset in 0..1024 {
        let kept = Array2::from_shape_fn((1, 10), |(_, spectrum)| subset >> spectrum & 1 == 1);
        let identity = Array2::from_diag(&kept.row(0).mapv(f64::from));
        let gaussian =
            GaussianCovariance::new(&layout, t.clone().insert_axis(ndarray::Axis(0)), vec![7.0], kept)
                .unwrap();
        // Each row is the map of one unit vector, so these are the transposes.
        let matrix_of = |apply: fn(&GaussianCovariance, &mut [f64])| {
            let mut matrix = Array2::eye(10);
            matrix.rows_mut().into_iter().for_each(|row| apply(&gaussian, row.into_slice().unwrap()));
            matrix
        };
        let (whiten, colour) = (
            matrix_of(GaussianCovariance::whiten),
            matrix_of(|gaussian, vector| gaussian.colour(vector).unwrap()),
        );
        assert!(is_zero(whiten.t().dot(&textbook).dot(&whiten) - &identity));
        assert!(is_zero(identity.dot(&whiten) - &whiten), "an entry that is cut has a say");
        assert!(is_zero(colour.t().dot(&colour) - &textbook));
        assert!(is_zero(matrix_of(GaussianCovariance::whiten_transposed) - whiten.t()));
        assert!(is_zero(gaussian.errors().pow2() - textbook.diag()));
    }
}

#[test]
fn the_emulator_interpolates_and_never_extrapolates() {
    let (solver, grid) = (NativeSolver::default(), PowerGrid::new(4.0, &Default::default()));
    let mut fixed = UNIVERSE.point();
    fixed.0.remove(&Parameter::OmegaCdm);
    let domain = Domain { fixed, ranges: vec![(Parameter::OmegaCdm, [0.1, 0.14])] };
    let solves: Vec<_> = (0..8)
        .map(|i| domain.node(i).unwrap())
        .map(|node| (node.clone(), solver.transfer(&node, &grid).unwrap().0))
        .collect();
    let emulator = Emulator::fit(domain, 4, &solves, Some(&grid)).unwrap();
    let fresh = Universe { omega_cdm: 0.1111, ..UNIVERSE }.point();
    let error = emulator.transfer(&fresh, &grid).unwrap().0 - solver.transfer(&fresh, &grid).unwrap().0;
    assert!(error.iter().all(|error| error.abs() < 5e-5));
    for (outside, name) in
        [(Universe { omega_cdm: 0.1401, ..UNIVERSE }, "omega_cdm"), (Universe { h0: 67.1, ..UNIVERSE }, "H0")]
    {
        assert!(emulator.transfer(&outside.point(), &grid).unwrap_err().to_string().starts_with(name));
    }
}
