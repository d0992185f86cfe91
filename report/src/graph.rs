//! A directed graph, drawn from left to right.

use std::collections::BTreeSet;

use crate::Figure;
use crate::figure::{Anchor, INK, PALETTE, Text, stroke};

const GAP: f64 = 26.0;
const ROW: f64 = 46.0;

/// Each node is a name and the earlier nodes that it reads. An edge that a longer path implies is
/// not drawn.
pub fn graph(nodes: &[(&str, Vec<usize>)]) -> Figure {
    let (mut columns, mut places, mut behind) =
        (Vec::<Vec<usize>>::new(), Vec::<(usize, usize)>::new(), Vec::<BTreeSet<usize>>::new());
    for (index, (_, reads)) in nodes.iter().enumerate() {
        let column = reads.iter().map(|&read| places[read].0 + 1).max().unwrap_or(0);
        columns.resize(columns.len().max(column + 1), vec![]);
        places.push((column, columns[column].len()));
        columns[column].push(index);
        behind.push(reads.iter().flat_map(|&read| behind[read].iter().copied().chain([read])).collect());
    }
    let longest =
        |column: &Vec<usize>| column.iter().map(|&node| nodes[node].0.chars().count()).max().unwrap_or(0);
    let widths: Vec<f64> = columns.iter().map(|column| 16.0 + 7.2 * longest(column) as f64).collect();
    let left = |column: usize| widths[..column].iter().map(|width| width + GAP).sum::<f64>() + 8.0;
    let middle = |node: usize| 22.0 + ROW * places[node].1 as f64;
    let mut figure =
        Figure::new(left(columns.len()), ROW * columns.iter().map(Vec::len).max().unwrap_or(1) as f64 + 8.0);

    for (node, (name, reads)) in nodes.iter().enumerate() {
        let (x, y, width) = (left(places[node].0), middle(node), widths[places[node].0]);
        for &read in reads.iter().filter(|read| !reads.iter().any(|&other| behind[other].contains(read))) {
            // An edge that skips columns runs between the rows.
            let (start, lane) = (left(places[read].0 + 1) - GAP, middle(read).max(y) + 0.5 * ROW);
            let detour = [[start + GAP, lane], [x - GAP, lane]]
                .into_iter()
                .filter(|_| places[read].0 + 1 < places[node].0);
            let line =
                [[start, middle(read)]].into_iter().chain(detour).chain([[x - 6.0, y], [x, y]]).collect();
            figure
                .path(&[line, vec![[x - 5.0, y - 3.0], [x, y], [x - 5.0, y + 3.0]]], &stroke("#777777", 1.0));
        }
        figure.raw(&format!(
            r#"<rect x="{x}" y="{}" width="{width}" height="26" rx="4" {}/>"#,
            y - 13.0,
            stroke(PALETTE[0], 1.0)
        ));
        figure.text(Text::new([x + 0.5 * width, y + 4.0], 12.0, Anchor::Middle), name, INK);
    }
    let reads = |reads: &[usize]| reads.iter().map(|&read| nodes[read].0).collect::<Vec<_>>();
    figure.numbers =
        nodes.iter().map(|(name, read)| serde_json::json!({"stage": name, "reads": reads(read)})).collect();
    figure
}
