//! Proposal covariances as Cobaya and MontePython write them.

use lssflow_formats::covmat::Covmat;
use ndarray::array;

#[test]
fn every_spelling_gives_the_same_matrix() {
    let expected =
        Covmat { names: vec!["H0".into(), "ln10^{10}A_s".into()], matrix: array![[4.0, -0.5], [-0.5, 0.25]] };
    let spellings = [
        &expected.to_text(),
        "#      H0,   ln10^{10}A_s\n 4.0e+00\t-5.0e-01\t\n-5.0e-01\t 2.5e-01\t\n",
        "From last week\r\n\r\n# H0 ln10^{10}A_s\r\n\r\n4 -.5\r\n-.5 .25\r\n# the end",
        "H0;ln10^{10}A_s\n4;-0,5\n-0,5;0,25",
    ];
    for text in spellings {
        assert_eq!(Covmat::parse(text).unwrap(), expected, "{text:?}");
    }
}

#[test]
fn a_bad_file_is_refused_with_the_cause() {
    let cases = [
        ("4 0\n0 1\n", "line 1: found 2 numbers, but no line of as many names"),
        ("# a b\n4 0\n0\n", "line 3: found 1 numbers"),
        ("# a b\n4 0\n", "2 names but 1 rows"),
        ("# a b\n4 0\n0 inf\n", "line 3: `inf` in column 2"),
        ("# a b\n4 1\n0 1\n", "not symmetric in a and b"),
        ("", "expected a line of names"),
    ];
    for (text, cause) in cases {
        let message = Covmat::parse(text).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
