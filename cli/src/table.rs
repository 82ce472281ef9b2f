//! Prints columns, laid out as kubectl does.

use std::fmt;

use anstyle::Style;

use crate::output::{STRONG, sanitize};

/// Rows of text that are displayed in aligned columns.
pub struct TextTable<const COLUMNS: usize>(Vec<(Style, [String; COLUMNS])>);

impl<const COLUMNS: usize> TextTable<COLUMNS> {
    /// A table that has only its headings.
    pub fn new(headings: [&str; COLUMNS]) -> Self {
        Self(vec![(STRONG, headings.map(str::to_owned))])
    }

    /// Adds a row. Control characters are replaced, since cells hold names from the cluster.
    pub fn row(&mut self, style: Style, cells: [String; COLUMNS]) {
        self.0.push((style, cells.map(|cell| sanitize(&cell))));
    }
}

impl<const COLUMNS: usize> fmt::Display for TextTable<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width =
            |column: usize| self.0.iter().map(|(_, cells)| cells[column].chars().count()).max().unwrap_or(0);
        let widths: [usize; COLUMNS] = std::array::from_fn(width);
        for (style, cells) in &self.0 {
            let line: String =
                cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
            writeln!(f, "{style}{}{style:#}", line.trim_end())?;
        }
        Ok(())
    }
}
