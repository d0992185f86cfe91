//! Seeded property tests against the standard library and against exact results.

use lssflow_numerics::interpolate::Table;
use lssflow_numerics::linalg::{
    Finish, cholesky, invert_lower, matmul, matmul_finished, solve_least_squares, symmetric_eigen,
};
use lssflow_numerics::polynomial::Basis;
use lssflow_numerics::quadrature::{gauss_legendre, gauss_rule};
use lssflow_numerics::random::Stream;
use lssflow_numerics::special::{beta_quantile, binomial_cdf, normal_cdf, normal_quantile};
use lssflow_numerics::{simd, spline};
use ndarray::Array2;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn random(shape: (usize, usize), seed: u64) -> Array2<f64> {
    let mut stream = Stream::new(seed, "test", 0);
    Array2::from_shape_simple_fn(shape, || stream.between(-1.0, 1.0))
}

fn largest(array: Array2<f64>) -> f64 {
    array.fold(0.0, |most, entry| most.max(entry.abs()))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn elementary_functions_meet_their_bounds(x in -700.0..700.0f64) {
        prop_assert!((simd::exp(x) / x.exp() - 1.0).abs() < 1e-12);
        prop_assert!((simd::ln(x.exp()) - x).abs() < 1e-12);
        let (sin, cos) = simd::sin_cos(x);
        prop_assert!((sin - x.sin()).abs() < 1e-10 && (cos - x.cos()).abs() < 1e-10);
    }

    #[test]
    fn matmul_handles_any_shape_and_stride(rows in 1..40usize, inner in 1..40usize, columns in 1..40usize) {
        let (a, b) = (random((inner, rows), 1), random((inner, 2 * columns), 2));
        let b = b.slice(ndarray::s![.., ..;2]);
        prop_assert!(largest(matmul(a.t(), b) - a.t().dot(&b)) < 1e-12);
    }

#[test]
    fn small_products_are_finished_in_both_precisions(rows in 0..30usize, inner in 0..9usize, columns in 1..150usize) {
        let (a, b, gate) = (random((inner, rows), 1), random((inner, columns), 2), random((rows, columns), 3));
        let (exact, biases) = (a.t().dot(&b), random((1, columns), 4));
        let narrow = |array: &Array2<f64>| array.mapv(|entry| entry as f32);
        prop_assert!(largest(matmul(narrow(&a).t(), narrow(&b).view()).mapv(f64::from) - &exact) < 1e-5);
        for (finish, expected) in [
            (Finish::Activate { biases: biases.as_slice().unwrap(), floor: 0.1 }, (&exact + &biases).clamp(0.1, 99.0)),
            (Finish::Gate(gate.as_slice().unwrap()), &exact * gate.signum().clamp(0.0, 1.0)),
        ] {
            let mut out = Array2::from_elem((rows, columns), 7.0);
            matmul_finished(out.view_mut(), a.t(), b.view(), finish);
            prop_assert!(largest(out - expected) < 1e-12);
        }
    }

    #[test]
    fn factorisations_rebuild_their_matrix(size in 1..12usize, seed in 0..100u64) {
        let root = random((size, size + 3), seed);
        let matrix = root.dot(&root.t());
        let inverse = invert_lower(cholesky(matrix.view()).unwrap().view());
        prop_assert!(largest(inverse.dot(&matrix).dot(&inverse.t()) - Array2::<f64>::eye(size)) < 1e-9);
        let (values, vectors) = symmetric_eigen(matrix.view()).unwrap();
        prop_assert!(values.iter().is_sorted_by(|a, b| a >= b));
        prop_assert!(largest((&vectors * &values).dot(&vectors.t()) - &matrix) < 1e-12);
        prop_assert!(cholesky((-matrix).view()).is_none());
    }

    #[test]
    fn interpolation_follows_a_smooth_function(position in 8.0..52.0f64) {
        let wave = |position: f64| (0.2 * position).sin();
        let table = Table::new(0.0, 1.0, (0..60).map(|i| [wave(f64::from(i))]).collect());
        let mut splines = Array2::from_shape_fn((2, 60), |(row, i)| (1 + row) as f64 * wave(i as f64));
        spline::fit_rows(&mut splines);
        prop_assert!((table.at(position)[0] - wave(position)).abs() < 4e-5);
        let positions = Array2::from_shape_fn((20, 8), |(row, i)| position + 0.1 * i as f64 - 0.05 * row as f64);
        let mut values = positions.clone();
        let weights = Array2::from_shape_fn((20, 2), |(row, i)| [1.0 - 2.0 * row as f64, row as f64][i]);
        spline::blends_at(splines.view(), weights.view(), &mut values);
        prop_assert!(largest(values - positions.mapv(wave)) < 5e-6);
    }

    #[test]
    fn the_normal_quantile_inverts_the_cdf(z in -5.0..5.0f64) {
        prop_assert!((normal_quantile(normal_cdf(z)) - z).abs() < 1e-8);
    }
}

#[test]
fn splines_of_any_shape_keep_a_line_and_clamp_to_their_ends() {
    for (rows, nodes) in [(0, 4), (1, 4), (7, 5), (9, 17), (19, 40)] {
        let line = |row: usize, position: f64| row as f64 + 0.5 * position;
        let mut splines = Array2::from_shape_fn((rows, nodes), |(row, i)| line(row, i as f64));
        spline::fit_rows(&mut splines);
        for columns in [0, 8, 48] {
            let mut values = Array2::from_shape_fn((rows, columns), |(_, i)| 0.97 * i as f64 - 2.0);
            let expected = Array2::from_shape_fn(values.dim(), |(row, i)| {
                line(row, values[[row, i]].clamp(1.0, nodes as f64 - 2.0))
            });
            spline::blends_at(splines.view(), Array2::eye(rows).view(), &mut values);
            assert!(largest(values - expected) < 1e-12, "{rows} rows, {nodes} nodes, {columns} columns");
        }
    }
}

#[test]
fn a_gauss_rule_integrates_polynomials_to_twice_its_size() {
    let measure: Vec<_> =
        gauss_legendre(0.0, 80.0, 120).into_iter().map(|(x, w)| (x, w * (-x).exp())).collect();
    let moment: f64 = gauss_rule(&measure, 4).iter().map(|(x, w)| w * x.powi(7)).sum();
    assert!((moment / 5040.0 - 1.0).abs() < 1e-9, "{moment} is not 7!");
}

#[test]
fn least_squares_recovers_a_polynomial_and_its_derivative() {
    let (basis, points) = (Basis::total_degree(3, 4), random((3, 100), 3));
    assert_eq!(basis.terms().len(), 35);
    let targets = Array2::from_shape_fn((100, 1), |(i, _)| {
        2.0 * points[[0, i]].powi(3) * points[[2, i]] - points[[1, i]]
    });
    let terms = basis.evaluate(points.view());
    let coefficients = solve_least_squares(terms.t(), targets.view());
    let slope: f64 = basis
        .derivative(0)
        .map(|(term, factor, lower)| coefficients[[term, 0]] * factor * terms[[lower, 7]])
        .sum();
    assert!((slope - 6.0 * points[[0, 7]].powi(2) * points[[2, 7]]).abs() < 1e-10);
}

#[test]
fn distributions_match_closed_forms() {
    assert!((binomial_cdf(1, 4, 0.25) - (0.75f64.powi(4) + 0.75f64.powi(3))).abs() < 1e-12);
    assert!((beta_quantile(3.0, 1.0, 0.125) - 0.5).abs() < 1e-9);
}

#[test]
fn each_part_of_an_address_selects_another_stream() {
    let first = |seed, purpose, index| Stream::new(seed, purpose, index).uniform();
    assert_eq!(first(1, "a", 2), first(1, "a", 2));
    assert!(
        [first(2, "a", 2), first(1, "b", 2), first(1, "a", 3)].iter().all(|&other| other != first(1, "a", 2))
    );
}

proptest! {
    #[test]
    fn an_uneven_axis_is_exact_for_parabolas_and_has_no_kinks(
        gaps in prop::collection::vec(0.05..2.0f64, 2..9),
        share in 0.0..1.0f64,
    ) {
        let nodes: Vec<f64> = [0.0].iter().chain(&gaps).scan(-1.0, |node, gap| { *node += gap; Some(*node) }).collect();
        let (axis, x) = (lssflow_numerics::axis::Axis::new(nodes.clone()), -1.0 + share * gaps.iter().sum::<f64>());
        let through = |function: fn(f64) -> f64, mut points: [f64; 3]| {
            let values: Vec<f64> = nodes.iter().copied().map(function).chain([0.0]).collect();
            axis.interpolate(&values, &mut points);
            points
        };
        prop_assert!((through(|x| 2.0 + x - x * x, [x; 3])[0] - (2.0 + x - x * x)).abs() < 1e-9);
        let [below, at, above] = through(f64::sin, [-1e-7, 0.0, 1e-7].map(|step| nodes[1] + step));
        prop_assert!((at - nodes[1].sin()).abs() < 1e-12 && (below - 2.0 * at + above).abs() < 1e-11);
    }
}
