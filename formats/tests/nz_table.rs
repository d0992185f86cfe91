//! n(z) tables as people save them.

use lssflow_formats::nz_table::NzTable;
use ndarray::array;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn every_spelling_gives_the_same_table() {
    let expected = NzTable { z: vec![0.1, 0.3, 0.5], density: array![[1.5, 2.0, 0.0], [0.0, 1.0, 3.0]] };
    let spellings = [
        "0.1 1.5 0\n0.3 2 1\n0.5 0 3\n",
        "My survey, year 1\r\n\r\nZ,Bin 1,Bin 2\r\n0.1,1.5,0\r\n,,\r\n0.3,2,1\r\n0.5,0,3",
        "# z n1 n2\n\t1E-1\t1.5\t0\t\n3e-1\t2\t1 # peak\n.5\t0\t+3\n\n",
        "z;a;b\n0,1;1,5;0\n0,3;2;1\n0,5;0;3\n",
        "0,1\t1,5\t0\n0,3\t2\t1\n0,5\t0\t3\n",
        "\"0.1\", \"1.5\", \"0\"\r0.3, 2, 1,\r0.5, 0, 3\r",
        "# Z_LOW Z_MID Z_HIGH\n0 0.1 0.2 1.5 0\n0.2 0.3 0.4 2 1\n0.4 0.5 0.6 0 3\n",
    ];
    for text in spellings {
        assert_eq!(NzTable::parse(text).unwrap(), expected, "{text:?}");
    }
}

#[test]
fn a_bad_table_is_refused_with_its_line_and_cause() {
    let cases = [
        ("0.1 1\n0.2 nan\n", "line 2: `nan` in column 2"),
        ("0.1,1,2\n0.2,,2\n", "line 2: `` in column 2"),
        ("0.1 1 2\n\n0.2 1\n", "line 3: found 2 columns, but line 1 has 3"),
        ("0.2 1\n0.1 1\n", "line 2: z = 0.1"),
        ("# binstart, density\n0 1\n0.1 0\n", "edges of histogram cells"),
        ("0 1 5\n1 2 6\n2 3 4\n3 4 2\n4 5 1\n", "edges of histogram cells"),
        ("z,1,2\nn/a,1,2\n0.2,1,2\n0.3,1,1\n", "line 2: `n/a` in column 1"),
        ("z n\n", "at least two rows"),
    ];
    for (text, cause) in cases {
        let message = NzTable::parse(text).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

    #[test]
    fn whatever_is_accepted_is_a_table(text in "([0-3.e,; \t#\"-]{0,8}\r?\n){0,5}") {
        if let Ok(NzTable { z, density }) = NzTable::parse(&text) {
            prop_assert!(z.len() == density.ncols() && z.is_sorted_by(|a, b| a < b) && z[0] >= 0.0);
        }
    }
}
