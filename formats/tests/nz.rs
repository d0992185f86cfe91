//! n(z) as people save it.

use lssflow_formats::npy;
use lssflow_formats::nz::{ZColumns, read};
use lssflow_formats::sacc::{Datum, Kind, Sacc, Tracer};
use ndarray::array;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const Z: [f64; 3] = [0.125, 0.375, 0.625];
const BINS: [[f64; 3]; 2] = [[1.5, 2.0, 0.0], [0.0, 1.0, 3.0]];

fn assert_expected(bytes: &[u8], told: Option<ZColumns>) {
    let text = String::from_utf8_lossy(bytes);
    let bins = &read(bytes, told).unwrap_or_else(|error| panic!("{text}: {error}"))[0].bins;
    assert!(
        bins.len() == 2 && bins.iter().zip(BINS).all(|(bin, nz)| bin.z == Z && bin.nz == nz),
        "{text}: {bins:?}"
    );
}

#[test]
fn every_spelling_gives_the_same_table() {
    let spellings = [
        "0.125 1.5 0\n0.375 2 1\n0.625 0 3\n",
        "\u{feff}My survey, year 1\r\n\r\nZ,Bin 1,Bin 2\r\n0.125,1.5,0\r\n,,\r\n0.375,2,1\r\n0.625,0,3",
        "# z n1 n2\n\t125E-3\t1.5\t0\t\n375e-3\t2\t1 # peak\n.625\t0\t+3\n\n",
        "z;a;b\n0,125;1,5;0\n0,375;2;1\n0,625;0;3\n",
        "0,125\t1,5\t0\n0,375\t2\t1\n0,625\t0\t3\n",
        "\"0.125\", \"1.5\", \"0\"\r0.375, 2, 1,\r0.625, 0, 3\r",
        "# Z_LOW Z_MID Z_HIGH\n0 0.125 0.25 1.5 0\n0.25 0.375 0.5 2 1\n0.5 0.625 0.75 0 3\n",
        "0 0.25 0.125 1.5 0\n0.25 0.5 0.375 2 1\n0.5 0.75 0.625 0 3\n",
        "0 0.25 1.5 0\n0.25 0.5 2 1\n0.5 0.75 0 3\n",
        "# # binstart, near, far\n0 1.5 0\n0.25 2 1\n0.5 0 3\n",
        "# z_min = 0.125\n0.625 0 3\n0.375 2 1\n0.125 1.5 0\n",
        ",bin10,z,bin9\n0,0,0.125,1.5\n1,1,0.375,2\n2,3,0.625,0\n",
        "A redshift table\n0.125 1.5 0\n0.375 2 1\n0.625 0 3\n",
    ];
    spellings.iter().for_each(|text| assert_expected(text.as_bytes(), None));
    assert_expected(b"0 1.5 0\n0.25 2 1\n0.5 0 3\n", Some(ZColumns::LeftEdges));
    assert_expected(
        &npy::encode(array![[0.125f32, 1.5, 0.0], [0.375, 2.0, 1.0], [0.625, 0.0, 3.0]].view()).unwrap(),
        None,
    );
}

#[test]
fn a_bad_table_is_refused_with_its_place_and_cause() {
    let cases: [(&[u8], &str); 16] = [
        (b"0.1 1\n0.2 nan\n", "line 2: `nan` in column 2"),
        (b"0.1,1,2\n0.2,,2\n", "line 2: `` in column 2"),
        (b"0.1 1 2\n\n0.2 1\n", "line 3: found 2 columns, but line 1 has 3"),
        (b"0.1 1\n0.3 1\n0.2 1\n", "line 3: z = 0.2"),
        (b"# from binstart on\n0 1\n0.1 0\n", "Set `z_columns`"),
        (
            b"0 0.5 5\n1 1.5 6\n2 2.5 4\n3 3.5 2\n4 4.5 1\n",
            "Is it a bin, or the edge of a histogram's cell? Set `z_columns`",
        ),
        (b"z,1,2\nn/a,1,2\n0.2,1,2\n0.3,1,1\n", "line 2: `n/a` in column 1"),
        (b"z,n\nn/a,1\n0.2,1\n0.3,0\n", "line 2: `n/a` in column 1"),
        (b"0.1,1,2\n#N/A,1,2\n0.3,1,1\n", "line 2: `#N/A` in column 1"),
        (b"z,a,b\n0.1,1,\n0.2,0,\n", "column `b` has no number"),
        (b"z n\n", "at least two rows"),
        (b"1 2 3\n2 5 1\n3 1 9\n", "symmetric matrix"),
        (b"\x93NUMPY\x01\x00\x40\x00{'descr': '|O', 'fortran_order': False, 'shape': (1,), }", "pickled"),
        (
            b"\x93NUMPY\x01\x00\x40\x00{'descr': '<f8', 'fortran_order': False, 'shape': (99999999999, 2), }",
            "shorter than its header",
        ),
        (b"PK\x03\x04", "zip archive"),
        (b"SIMPLE  =                    T", "damaged FITS"),
    ];
    for (bytes, cause) in cases {
        let message = read(bytes, None).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

fn small_sacc() -> Vec<u8> {
    let tracer = |name: &str, bin: usize| Tracer { name: name.into(), z: Z.into(), nz: BINS[bin].into() };
    let datum = |row: usize| Datum {
        kind: Kind::Cross,
        tracers: ["g", "s9"].map(String::from),
        ell: 10.0 + row as f64,
        value: 1.0,
        window: Some([(9.0, 0.5), (12.0, 2.0)].into()),
        row,
    };
    let (tracers, covariance) = (
        [vec![tracer("s10", 1), tracer("s9", 0)], vec![tracer("g", 0)]],
        vec![(0, array![[2.0, 1.0], [1.0, 3.0]])],
    );
    Sacc { tracers, data: vec![datum(0), datum(1)], covariance, ..Sacc::default() }.to_fits().unwrap()
}

#[test]
fn a_sacc_file_reads_back_with_its_tracers_in_natural_order() {
    assert_expected(&small_sacc(), None);
    let sacc = Sacc::parse(&small_sacc()).unwrap();
    assert_eq!(
        (sacc.data[1].tracers.clone(), sacc.data[1].ell, sacc.covariance_of(1, 0)),
        (["g", "s9"].map(String::from), 11.0, 1.0)
    );
    assert_eq!(sacc.data[1].window.as_deref().unwrap(), [(9.0, 0.5), (12.0, 2.0)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 3000, ..Default::default() })]

    #[test]
    fn whatever_is_accepted_is_a_table(text in "(z |zlow |,z,)?([0-3.e,; \t#\"-]{0,8}\r?\n){0,5}", told in 0..5usize) {
        let told = [ZColumns::Values, ZColumns::LeftEdges, ZColumns::Edges, ZColumns::EdgesAndCentres].get(told).copied();
        for Tracer { z, nz, .. } in read(text.as_bytes(), told).into_iter().flatten().flat_map(|sample| sample.bins) {
            prop_assert!(z.len() == nz.len() && z.is_sorted_by(|a, b| a < b) && z[0] >= 0.0);
        }
    }

    #[test]
    fn a_damaged_sacc_file_is_read_or_refused(edits in prop::collection::vec((0..13usize, 0..16usize, 0..32usize, "[0-9ADK -]"), 1..4), cut in 0..80_000usize) {
        let mut bytes = small_sacc();
        for (block, card, column, text) in edits {
            bytes[2880 * block + 80 * card + column] = text.as_bytes()[0];
        }
        bytes.truncate(cut);
        prop_assert!(Sacc::parse(&bytes).map_or(true, |sacc| sacc.data.len() <= 2));
    }
}
