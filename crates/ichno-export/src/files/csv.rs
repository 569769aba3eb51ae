//! CSV that a spreadsheet takes as data.

use std::fs::File;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, SchemaRef};
use csv::{QuoteStyle, WriterBuilder};
use serde_json::{Value, json};

use super::sink::Sink;
use crate::error::Cause;
use crate::{TimeFormat, format_time};

struct Csv(File);

pub(super) fn create(file: File, schema: &SchemaRef) -> Result<Box<dyn Sink>, Cause> {
    let names = schema.fields().iter().map(|field| inert(field.name()));
    let csv = Csv(file);
    csv.write_rows([names], schema.fields().size())?;
    Ok(Box::new(csv))
}

impl Csv {
    /// `bytes` is about the size of all the cells. The writer scans the rest of a cell each time that
    /// its buffer fills, so one of a fixed size would take quadratic time.
    fn write_rows(
        &self,
        rows: impl IntoIterator<Item = impl Iterator<Item = String>>,
        bytes: usize,
    ) -> Result<(), Cause> {
        let mut writer = WriterBuilder::new()
            // Where spreadsheets split at semicolons, a bare string could hide the start of a formula.
            .quote_style(QuoteStyle::NonNumeric)
            .buffer_capacity(bytes.max(8 << 10))
            .from_writer(&self.0);
        for cells in rows {
            writer.write_record(cells)?;
        }
        Ok(writer.flush()?)
    }
}

impl Sink for Csv {
    fn write(&mut self, batch: RecordBatch) -> Result<(), Cause> {
        let rows = (0..batch.num_rows()).map(|row| {
            batch.columns().iter().map(move |column| match value(column, row) {
                Value::Null => String::new(),
                Value::String(text) if *column.data_type() == DataType::Utf8 => inert(&text),
                Value::String(text) => text,
                other => other.to_string(),
            })
        });
        self.write_rows(rows, batch.get_array_memory_size())
    }
}

/// Puts an apostrophe before what could be a formula, and before another apostrophe so that
/// taking one away always gives the original.
fn inert(text: &str) -> String {
    let is_risky = text.starts_with(['\t', '\r', '\n', '\''])
        || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_risky { format!("'{text}") } else { text.to_owned() }
}

fn value(array: &dyn Array, row: usize) -> Value {
    macro_rules! get {
        ($type:ty) => {
            array.as_primitive::<$type>().value(row)
        };
    }
    let float = |number: f64| match number {
        f64::INFINITY => json!("Infinity"),
        f64::NEG_INFINITY => json!("-Infinity"),
        _ if number.is_nan() => json!("NaN"),
        _ => json!(number),
    };
    match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Int8 => get!(Int8Type).into(),
        DataType::Int16 => get!(Int16Type).into(),
        DataType::Int32 => get!(Int32Type).into(),
        DataType::Int64 => get!(Int64Type).into(),
        DataType::UInt8 => get!(UInt8Type).into(),
        DataType::UInt16 => get!(UInt16Type).into(),
        DataType::UInt32 => get!(UInt32Type).into(),
        DataType::UInt64 => get!(UInt64Type).into(),
        DataType::Float32 => float(get!(Float32Type).into()),
        DataType::Float64 => float(get!(Float64Type)),
        DataType::Duration(_) => get!(DurationNanosecondType).into(),
        DataType::Timestamp(..) => {
            (format_time(get!(TimestampNanosecondType), &TimeFormat::Rfc3339) + "Z").into()
        }
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Binary => array.as_binary::<i32>().value(row).into(),
        DataType::List(_) => {
            let elements = array.as_list::<i32>().value(row);
            (0..elements.len()).map(|index| value(&elements, index)).collect()
        }
        DataType::Struct(members) => {
            let members = members.iter().zip(array.as_struct().columns());
            members.map(|(member, column)| (member.name(), value(column, row))).collect()
        }
        _ => Value::Null,
    }
}
