//! Draws the rows of a comparison as bars, in SVG.

use super::proxy::ProxyKind;
use super::table::{Baseline, ComparisonRow, ComparisonTable};
use crate::figures::rounded;

const PANEL_WIDTH: usize = 420;
const PANEL_HEIGHT: usize = 124;
const LABEL_WIDTH: usize = 170;
const MAX_BAR: f64 = 190.0;

/// Draws a panel for each row that has a baseline, two side by side.
pub fn draw(table: &ComparisonTable) -> String {
    let rows: Vec<_> = table.0.iter().filter(|row| row.baseline != Baseline::None).collect();
    let (width, height) = (2 * PANEL_WIDTH, rows.len().div_ceil(2) * PANEL_HEIGHT + 10);
    let place = |(index, row): (usize, &&ComparisonRow)| {
        let (x, y) = (index % 2 * PANEL_WIDTH + 12, index / 2 * PANEL_HEIGHT + 24);
        format!("<g transform=\"translate({x} {y})\">\n{}</g>\n", panel(row))
    };
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}</svg>\n",
        rows.iter().enumerate().map(place).collect::<String>()
    )
}

/// Bars are medians, and the line across each is its spread.
fn panel(row: &ComparisonRow) -> String {
    let longest =
        ProxyKind::COMPARED.map(|kind| row.of(kind).quantile(1.0)).into_iter().fold(f64::EPSILON, f64::max);
    let length = |value: f64| (value.max(0.0) / longest * MAX_BAR).round() as usize;
    let bar = |(index, kind): (usize, ProxyKind)| {
        let (sample, top) = (row.of(kind), 10 + 20 * index);
        let [low, median, high] = [0.0, 0.5, 1.0].map(|share| length(sample.quantile(share)));
        format!(
            "<text y=\"{text}\">{name}</text>\
             <rect x=\"{LABEL_WIDTH}\" y=\"{top}\" width=\"{median}\" height=\"15\" fill=\"{colour}\"/>\
             <path d=\"M{from} {middle}H{to}\" stroke=\"#222\"/><text x=\"{after}\" y=\"{text}\">{value}</text>\n",
            name = kind.name(),
            colour = if kind == ProxyKind::Agent { "#3b82d6" } else { "#c3c8cf" },
            value = rounded(sample.median()),
            text = top + 12,
            middle = top + 8,
            from = LABEL_WIDTH + low,
            to = LABEL_WIDTH + high,
            after = LABEL_WIDTH + high + 5,
        )
    };
    let bars: String = ProxyKind::COMPARED.into_iter().enumerate().map(bar).collect();
    format!("<text font-weight=\"bold\">{}</text>\n{bars}", row.title)
}
