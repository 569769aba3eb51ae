//! Tables and remarks for people, within 100 columns.

use clap::{Args, ValueEnum};
use comfy_table::{CellAlignment, presets};
use ichno_session::printable;

pub const WIDTH: usize = 100;
const GAP: usize = 2;
/// Optional columns go before a text column is cut to fewer characters than this.
const READABLE: usize = 36;
const NARROWEST: usize = 8;

/// How the user wants a command's rows ordered and limited. `K` names what they can be sorted by.
#[derive(Args)]
pub struct Order<K: ValueEnum + Clone + Send + Sync + 'static> {
    /// Order the rows by this: numbers from the greatest, names from the first
    #[arg(long, value_name = "KEY")]
    pub sort: Option<K>,
    /// Only the first COUNT rows
    #[arg(long, value_name = "COUNT")]
    pub top: Option<usize>,
}

impl<K: ValueEnum + Clone + Send + Sync + 'static> Order<K> {
    /// Keeps the first rows, `usual` of them unless the user says. Returns a line on the others.
    pub fn limit<T>(&self, rows: &mut Vec<T>, usual: usize) -> String {
        let hidden = rows.len().saturating_sub(self.top.unwrap_or(usual));
        rows.truncate(rows.len() - hidden);
        if hidden == 0 {
            String::new()
        } else {
            format!("and {hidden} more, which a larger --top shows\n")
        }
    }
}

pub struct Table {
    /// Each with its header first.
    columns: Vec<Vec<String>>,
    /// The columns before this one hold text, and the others numbers.
    texts: usize,
    optional: &'static [&'static str],
}

impl Table {
    pub fn new<R: IntoIterator<Item = String>>(
        header: impl IntoIterator<Item = impl AsRef<str>>,
        texts: usize,
        rows: impl IntoIterator<Item = R>,
    ) -> Self {
        let mut columns: Vec<_> =
            header.into_iter().map(|name| vec![printable(name.as_ref())]).collect();
        for row in rows {
            for (column, cell) in columns.iter_mut().zip(row) {
                column.push(printable(&cell));
            }
        }
        Self { columns, texts, optional: &[] }
    }

    /// These columns of numbers are left out, in this order, where there is no room for them.
    pub fn sparing(self, optional: &'static [&'static str]) -> Self {
        Self { optional, ..self }
    }

    /// Its width if no text is longer than `most`.
    fn width(&self, most: usize) -> usize {
        let width = |(index, column): (usize, &Vec<String>)| {
            let widest = column.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
            GAP + if index < self.texts { widest.min(most) } else { widest }
        };
        self.columns.iter().enumerate().map(width).sum::<usize>().saturating_sub(GAP)
    }

    /// `None` without rows.
    pub fn text(mut self) -> Option<String> {
        let count = self.columns.first().map(Vec::len).filter(|&count| count > 1)?;
        for name in self.optional {
            let numbers = &self.columns[self.texts..];
            if let Some(index) = numbers.iter().position(|column| column[0] == *name)
                && self.width(READABLE) > WIDTH
            {
                self.columns.remove(self.texts + index);
            }
        }
        let limits = Vec::from_iter(NARROWEST..=WIDTH);
        let fitting = limits.partition_point(|&most| self.width(most) <= WIDTH);
        let most = limits[fitting.saturating_sub(1)];

        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING);
        for row in 0..count {
            let cells = self.columns.iter().enumerate();
            table.add_row(cells.map(|(index, column)| {
                if index < self.texts { shortened(&column[row], most) } else { column[row].clone() }
            }));
        }
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, GAP as u16));
            if index >= self.texts {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Some(table.trim_fmt() + "\n")
    }
}

/// Paths and C++ names mostly differ near their ends, so more of that is kept.
fn shortened(text: &str, most: usize) -> String {
    let length = text.chars().count();
    if length <= most {
        return text.to_owned();
    }
    let start = most / 3;
    let end = text.chars().skip(length - (most - start - 1));
    text.chars().take(start).chain(['…']).chain(end).collect()
}

/// A remark on lines that fit, with its own indentation kept. A long word stays whole, and so
/// does a command between backticks.
pub fn remark(text: &str) -> String {
    let text = printable(text);
    let quoted =
        |(index, part): (usize, &str)| part.replace(' ', if index % 2 == 1 { "\0" } else { " " });
    let text = Vec::from_iter(text.split('`').enumerate().map(quoted)).join("`");
    let own = text.len() - text.trim_start().len();
    let indent = " ".repeat(own + 2);
    let options = textwrap::Options::new(WIDTH)
        .subsequent_indent(&indent)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&text, options).replace('\0', " ") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn optional_columns_go_first_and_then_the_middle_of_long_names() {
        let table = |name: &str| {
            let row = [name.to_owned(), "1".repeat(40), "2".repeat(40)];
            Table::new(["name", "kept", "spare"], 1, [row]).sparing(&["spare"]).text().unwrap()
        };
        assert!(table("short").contains("spare"));
        let long = table(&format!("begin{}end", "é".repeat(200)));
        assert!(!long.contains("spare"));
        assert!(long.lines().all(|line| line.chars().count() == WIDTH));
        assert!(long.contains("begin") && long.contains('…') && long.contains("end  1"));
    }
}
