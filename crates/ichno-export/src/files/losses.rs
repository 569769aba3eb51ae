//! The table of what is missing from the other tables.

use std::sync::Arc;

use arrow_array::*;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use ichno_stream::{Item, Loss, Reader};

use crate::table::time_type;

pub(super) fn schema(reader: &Reader) -> SchemaRef {
    let time = time_type(reader.catalog().has_epoch());
    Arc::new(Schema::new(vec![
        Field::new("kind", DataType::Utf8, false),
        Field::new("stream", DataType::Utf8, false),
        Field::new("count", DataType::UInt64, true),
        Field::new("begin", time.clone(), true),
        Field::new("end", time, true),
        Field::new("message", DataType::Utf8, false),
    ]))
}

pub(super) fn batch(schema: &SchemaRef, notes: &[Item]) -> RecordBatch {
    let rows = notes.iter().filter_map(|note| match note {
        Item::Loss(loss) => {
            Some((loss.kind().name(), loss.stream_path(), Some(loss), loss.to_string()))
        }
        Item::Damage(damage) => Some(("damage", damage.path(), None, damage.to_string())),
        _ => None,
    });
    let rows: Vec<_> = rows.collect();
    let times = |time: fn(&Loss) -> Option<i64>| -> ArrayRef {
        let times = rows.iter().map(|row| row.2.and_then(time));
        match schema.field(3).data_type() {
            DataType::Duration(_) => Arc::new(DurationNanosecondArray::from_iter(times)),
            _ => Arc::new(TimestampNanosecondArray::from_iter(times).with_timezone("UTC")),
        }
    };
    let columns: Vec<ArrayRef> = vec![
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.0))),
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.1.to_string_lossy()))),
        Arc::new(UInt64Array::from_iter(rows.iter().map(|row| row.2.and_then(Loss::known_count)))),
        times(Loss::begin_ns),
        times(Loss::end_ns),
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.3))),
    ];
    RecordBatch::try_new(schema.clone(), columns).expect("these are the schema's columns")
}
