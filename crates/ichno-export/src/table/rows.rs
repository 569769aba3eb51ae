//! Gathers one table's events into a record batch.

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_schema::ArrowError;
use ichno_ctf::decode::{Decoder, Field, Flat, FlatReader, same_bytes};
use ichno_ctf::model::Scope;
use ichno_stream::{Chunk, Entry, NO_TIME};

use super::column::Column;
use super::schema::{ClassPlan, Group, Source, Step, Table};
use crate::error::Error;

const REMEMBERED: usize = 64;
const CONSTANT_BYTES: usize = 256 << 10;

pub(super) struct Rows<'a> {
    table: &'a Table,
    columns: Vec<Column>,
    time: Option<usize>,
    /// Shared columns get a row only when a context changes. This is each event's.
    shared_rows: Vec<u32>,
    shared_count: u32,
    /// By stream: the chunk and the context's bytes that a shared row was made from.
    recent: [Option<(&'a Chunk, &'a [u8], u32)>; REMEMBERED],
    decoders: [Decoder; 2],
    /// The flat payloads of one class that are yet to be copied.
    payloads: Vec<Payload<'a>>,
}

struct Payload<'a> {
    reader: FlatReader<'a>,
    /// It is the length of a sequence that follows it.
    last_number: u64,
}

impl Payload<'_> {
    #[inline(always)]
    fn count(&self, fixed: Option<u32>) -> usize {
        fixed.map_or(self.last_number as usize, |count| count as usize)
    }
}

impl<'a> Rows<'a> {
    pub fn new(table: &'a Table, count: usize) -> Self {
        let column = |(field, group): (&arrow_schema::FieldRef, &Group)| {
            Column::new(field.data_type(), if *group == Group::Shared { 0 } else { count })
        };
        Self {
            table,
            columns: table.schema.fields().iter().zip(&table.groups).map(column).collect(),
            time: table.groups.iter().position(|group| *group == Group::Time),
            shared_rows: Vec::with_capacity(count),
            shared_count: 0,
            recent: [None; REMEMBERED],
            decoders: Default::default(),
            payloads: Vec::new(),
        }
    }

    pub fn extend(&mut self, events: &[(&ClassPlan, &'a Chunk, &Entry)]) {
        for of_one_class in events.chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
            let plan = of_one_class[0].0;
            for &(_, chunk, entry) in of_one_class {
                self.push(plan, chunk, entry);
            }
            self.copy_payloads(plan);
        }
    }

    #[inline(always)]
    fn push(&mut self, plan: &ClassPlan, chunk: &'a Chunk, entry: &Entry) {
        match self.time.map(|column| &mut self.columns[column]) {
            Some(time) if entry.time == NO_TIME => time.push_null(),
            Some(time) => time.push_bits(entry.time as u64),
            None => {}
        }
        let flat = plan.flat_start.and_then(|start| start.open(&chunk.window(), entry.record.body));
        let slot = chunk.stream.rank % REMEMBERED;
        let row = match (self.recent[slot], flat) {
            (Some((known, bytes, row)), Some((context, _)))
                if std::ptr::eq(known, chunk) && same_bytes(bytes, context) =>
            {
                row
            }
            _ => {
                self.decode(plan, Group::Shared, chunk, entry);
                self.recent[slot] = flat.map(|(context, _)| (chunk, context, self.shared_count));
                self.shared_count += 1;
                self.shared_count - 1
            }
        };
        self.shared_rows.push(row);
        match flat {
            Some((_, reader)) if plan.flat_steps.is_some() => {
                self.payloads.push(Payload { reader, last_number: 0 });
            }
            _ => {
                self.copy_payloads(plan);
                self.decode(plan, Group::Own, chunk, entry);
            }
        }
    }

    /// Fills one column after another, so that a member's kind is looked at once for all events.
    fn copy_payloads(&mut self, plan: &ClassPlan) {
        if self.payloads.is_empty() {
            return;
        }
        for step in plan.flat_steps.iter().flatten() {
            copy(&mut self.columns, step, &mut self.payloads);
        }
        for &column in &plan.missing[1] {
            for _ in &self.payloads {
                self.columns[column].push_null();
            }
        }
        self.payloads.clear();
    }

    #[inline(never)]
    fn decode(&mut self, plan: &ClassPlan, group: Group, chunk: &Chunk, entry: &Entry) {
        let index = usize::from(group == Group::Own);
        let [for_packet, for_event] = &mut self.decoders;
        let packet = (group == Group::Shared).then(|| chunk.packet.context(for_packet)).flatten();
        let [common, specific, payload] = chunk.fields(for_event, entry);
        for &Source { scope, member, is_label, column } in &plan.sources[index] {
            let root: Option<Field<'_>> = match scope {
                Scope::PacketContext => packet,
                Scope::CommonContext => common,
                Scope::SpecificContext => specific,
                _ => payload,
            };
            let field = root.expect("its class has this scope").member(member);
            if is_label {
                self.columns[column].push_labels(field.labels())
            } else {
                self.columns[column].push(field)
            }
        }
        for (column, text) in plan.origin.iter().filter(|_| group == Group::Shared) {
            match text {
                Some(text) => self.columns[*column].push_bytes(text.as_bytes()),
                None => self.columns[*column].push_null(),
            }
        }
        for &column in plan.missing[index].iter() {
            self.columns[column].push_null();
        }
    }

    /// `constants` has, by column, an earlier array whose values are all the same.
    pub fn finish(self, constants: &mut Vec<Option<ArrayRef>>) -> Result<RecordBatch, Error> {
        let Table { name, schema, groups, .. } = self.table;
        let options = RecordBatchOptions::new().with_row_count(Some(self.shared_rows.len()));
        let shared_rows = UInt32Array::from(self.shared_rows);
        constants.resize(groups.len(), None);
        let described = self.columns.into_iter().zip(schema.fields()).zip(groups).zip(constants);
        let arrays = described.map(|(((column, field), group), constant)| {
            let array = column.finish(field.data_type())?;
            if *group == Group::Shared { spread(&array, &shared_rows, constant) } else { Ok(array) }
        });
        (arrays.collect::<Result<_, _>>())
            .and_then(|arrays| RecordBatch::try_new_with_options(schema.clone(), arrays, &options))
            .map_err(|cause| Error::Table { event: name.clone(), cause })
    }
}

/// A process's id and name seldom change, and their batches then share one array's memory.
fn spread(
    values: &ArrayRef,
    rows: &UInt32Array,
    constant: &mut Option<ArrayRef>,
) -> Result<ArrayRef, ArrowError> {
    let first = values.slice(0, 1);
    let is_constant =
        values.len() <= REMEMBERED && (1..values.len()).all(|row| *values.slice(row, 1) == *first);
    match constant {
        Some(known) if is_constant && known.len() >= rows.len() && *known.slice(0, 1) == *first => {
            Ok(known.slice(0, rows.len()))
        }
        _ => arrow_select::take::take(values, rows, None).inspect(|all| {
            if is_constant && all.get_buffer_memory_size() <= CONSTANT_BYTES {
                *constant = Some(all.clone());
            }
        }),
    }
}

/// Copies the next member of each payload.
fn copy(columns: &mut [Column], step: &Step, payloads: &mut [Payload<'_>]) {
    let mut column = step.column.map(|column| &mut columns[column]);
    match step.flat {
        Flat::Number(number) => {
            for payload in payloads.iter_mut() {
                payload.last_number = payload.reader.number(number);
            }
            if let Some(column) = column {
                column.extend_bits(payloads.iter().map(|payload| payload.last_number));
            }
            if let Some((column, mappings, signed)) = &step.label {
                for &Payload { last_number: bits, .. } in payloads.iter() {
                    let value = if *signed { (bits as i64).into() } else { bits.into() };
                    columns[*column].push_labels(mappings.labels(value));
                }
            }
        }
        Flat::Terminated => {
            for Payload { reader, .. } in payloads {
                let length = reader.terminated_length();
                let text = &reader.bytes(length + 1)[..length];
                if let Some(column) = &mut column {
                    column.push_bytes(text);
                }
            }
        }
        Flat::Text(length) => {
            for payload in payloads {
                let length = payload.count(length);
                let padded = &payload.reader.bytes(length)[..length];
                let text = &padded[..memchr::memchr(0, padded).unwrap_or(length)];
                if let Some(column) = &mut column {
                    column.push_bytes(text);
                }
            }
        }
        Flat::Numbers(number, length) => {
            for payload in payloads {
                payload.reader.align(number);
                let numbers = (0..payload.count(length)).map(|_| payload.reader.number(number));
                match &mut column {
                    Some(column) => column.push_list(numbers, Column::push_bits),
                    None => numbers.for_each(drop),
                }
            }
        }
    }
}
