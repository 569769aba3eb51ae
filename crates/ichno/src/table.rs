//! Aligned columns of text.

use comfy_table::{CellAlignment, Table, presets};

use crate::report::printable;

/// Columns from `numbers` on are right-aligned. `None` without rows.
pub fn table<R: IntoIterator<Item = String>>(
    header: impl IntoIterator<Item = impl AsRef<str>>,
    numbers: usize,
    rows: impl IntoIterator<Item = R>,
) -> Option<String> {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(header.into_iter().map(|name| printable(name.as_ref())));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell))));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= numbers {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    (!table.is_empty()).then(|| table.trim_fmt() + "\n")
}
