//! Lines and cells of a text table.

/// Each line and its number from 1, whatever the line ends.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r')))
}

/// What stands before a `#`. A spreadsheet's error, such as `#N/A`, is a cell and no comment.
pub fn uncommented(line: &str) -> &str {
    const ERRORS: [&str; 6] = ["N/A", "DIV/0!", "VALUE!", "REF!", "NUM!", "NAME?"];
    match line.split_once('#') {
        Some((kept, rest)) if !ERRORS.iter().any(|error| rest.starts_with(error)) => kept,
        _ => line,
    }
}

/// Split by semicolons, commas, or else white space, without quotes or empty cells at the end.
pub fn cells(line: &str) -> Vec<&str> {
    let mut cells: Vec<&str> = match [';', ','].into_iter().find(|&separator| line.contains(separator)) {
        Some(separator) => line.split(separator).collect(),
        None => line.split_whitespace().collect(),
    };
    // Tabs beside commas: the commas are decimal marks.
    if line.contains('\t') && !line.contains([';', '.']) {
        cells = line.split_whitespace().collect();
    }
    cells.iter_mut().for_each(|cell| *cell = cell.trim().trim_matches('"').trim());
    cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
    cells
}

/// With a decimal point or comma.
pub fn number(cell: &str) -> Option<f64> {
    cell.replacen(',', ".", 1).parse().ok()
}

/// A row of finite numbers, on line `line`.
pub fn numbers(cells: &[&str], line: usize) -> Result<Vec<f64>, crate::Error> {
    let parse = |(column, cell): (usize, &&str)| {
        let refuse =
            || crate::Error(format!("line {line}: `{cell}` in column {} is not a finite number", column + 1));
        number(cell).filter(|value| value.is_finite()).ok_or_else(refuse)
    };
    cells.iter().enumerate().map(parse).collect()
}
