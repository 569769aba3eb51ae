//! A table's columns, and where each event class finds them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use ichno_ctf::decode::{Flat, FlatStart};
use ichno_ctf::model::{EventRecordClass, FieldClass, IntegerClass, Mappings, Member, Scope};
use ichno_stream::{Reader, Trace, nearest};

use crate::error::Error;

const TIME: &str = "time";

/// The events of one name. Several traces or channels may each have a class of that name.
#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    pub schema: SchemaRef,
    /// For each column.
    pub(super) groups: Vec<Group>,
    pub(super) classes: Vec<ClassPlan>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Group {
    Time,
    /// From the packet's or the stream's context, and so mostly the same as in an earlier row.
    Shared,
    Own,
}

#[derive(Clone, Debug)]
pub(super) struct ClassPlan {
    pub number: usize,
    /// The shared ones, then the event's own.
    pub sources: [Vec<Source>; 2],
    /// The columns that the class lacks, likewise.
    pub missing: [Vec<usize>; 2],
    /// The columns of its host and its trace, with their values.
    pub origin: Vec<(usize, Option<String>)>,
    pub flat_start: Option<FlatStart>,
    /// Where every member of the payload can be copied as it is.
    pub flat_steps: Option<Vec<Step>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Source {
    pub scope: Scope,
    pub member: usize,
    pub is_label: bool,
    pub column: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub flat: Flat,
    pub column: Option<usize>,
    /// The label's column, and whether the number is signed.
    pub label: Option<(usize, Mappings, bool)>,
}

type Class<'a> = (usize, &'a Trace, &'a EventRecordClass);

impl Table {
    /// One for each selected name, in their order.
    pub fn all(reader: &Reader) -> Vec<Self> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for class in classes(reader).filter(|(number, ..)| reader.wants(*number)) {
            by_name.entry(class.2.name()).or_default().push(class);
        }
        let has_origin = reader.catalog().traces.len() > 1;
        by_name.into_iter().map(|(name, classes)| Self::new(name, &classes, has_origin)).collect()
    }

    /// Only `columns`, in that order, if they are given.
    pub fn named(reader: &Reader, name: &str, columns: Option<&[String]>) -> Result<Self, Error> {
        let found: Vec<_> = classes(reader).filter(|class| class.2.name() == name).collect();
        if found.is_empty() {
            let names: Vec<_> = classes(reader).map(|class| class.2.name()).collect();
            let nearest = nearest(name, &names);
            return Err(ichno_stream::Error::UnknownEvent { name: name.to_owned(), nearest }.into());
        }
        let mut table =
            Self::new(name, &found, columns.is_some() || reader.catalog().traces.len() > 1);
        if let Some(columns) = columns {
            table.keep(columns)?;
            table.finish(&found);
        }
        Ok(table)
    }

    pub(crate) fn class_numbers(&self) -> impl Iterator<Item = usize> {
        self.classes.iter().map(|class| class.number)
    }

    /// With `has_origin`, the last two columns give each event's host and trace.
    fn new(name: &str, classes: &[Class<'_>], has_origin: bool) -> Self {
        let clocks = || classes.iter().map(|(_, trace, class)| trace.class().clock(class.stream));
        let has_epoch = clocks().all(|clock| clock.is_some_and(|clock| clock.unix_epoch));
        let mut fields =
            vec![Field::new(TIME, time_type(has_epoch), clocks().any(|c| c.is_none()))];
        let mut groups = vec![Group::Time];
        let mut known = HashMap::new();
        let mut names = Names::from([TIME]);
        let mut plans = Vec::new();
        for &(number, trace, class) in classes {
            let mut sources = [Vec::new(), Vec::new()];
            for (field, source) in columns(trace, class) {
                let is_own = source.scope >= Scope::SpecificContext;
                let group = if is_own { Group::Own } else { Group::Shared };
                let column = *known.entry((field.clone(), group)).or_insert_with(|| {
                    // Another class may have given the name another type.
                    fields.push(field.clone().with_name(names.unique(field.name())));
                    groups.push(group);
                    fields.len() - 1
                });
                sources[usize::from(is_own)].push(Source { column, ..source });
            }
            let missing = Default::default();
            plans.push(ClassPlan {
                number,
                sources,
                missing,
                origin: Vec::new(),
                flat_start: None,
                flat_steps: None,
            });
        }
        if has_origin {
            for (plan, (_, trace, _)) in plans.iter_mut().zip(classes) {
                let values =
                    [trace.host_name().map(str::to_owned), Some(trace.path.display().to_string())];
                plan.origin = (fields.len()..).zip(values).collect();
            }
            fields.push(Field::new(names.unique("host"), DataType::Utf8, true));
            fields.push(Field::new(names.unique("trace"), DataType::Utf8, false));
            groups.extend([Group::Shared; 2]);
        }
        let schema = Arc::new(Schema::new(fields));
        let mut table = Self { name: name.to_owned(), schema, groups, classes: plans };
        table.finish(classes);
        table
    }

    fn keep(&mut self, wanted: &[String]) -> Result<(), Error> {
        let names: Vec<_> = self.schema.fields().iter().map(|field| &**field.name()).collect();
        let mut kept = Vec::new();
        for name in wanted {
            let index =
                names.iter().position(|known| known == name).ok_or_else(|| Error::NoColumn {
                    event: self.name.clone(),
                    name: name.clone(),
                    nearest: nearest(name, &names),
                })?;
            kept.extend(Some(index).filter(|index| !kept.contains(index)));
        }
        let renumber = |column: &mut usize| {
            let new = kept.iter().position(|old| old == column);
            new.inspect(|&new| *column = new).is_some()
        };
        for class in &mut self.classes {
            for sources in &mut class.sources {
                sources.retain_mut(|source| renumber(&mut source.column));
            }
            class.origin.retain_mut(|(column, _)| renumber(column));
        }
        self.groups = kept.iter().map(|&old| self.groups[old]).collect();
        self.schema = Arc::new(self.schema.project(&kept).expect("these are its columns"));
        Ok(())
    }

    /// Derives what follows from the sources.
    fn finish(&mut self, classes: &[Class<'_>]) {
        let mut fields: Vec<_> = self.schema.fields().iter().map(|f| (**f).clone()).collect();
        for (plan, &(number, trace, class)) in self.classes.iter_mut().zip(classes) {
            let mut present: HashSet<_> = plan.sources.iter().flatten().map(|s| s.column).collect();
            present.extend(plan.origin.iter().map(|(column, _)| *column));
            plan.missing = [Group::Shared, Group::Own].map(|group| {
                let lacks = |n: &usize| self.groups[*n] == group && !present.contains(n);
                (0..fields.len()).filter(lacks).collect()
            });
            for &column in plan.missing.iter().flatten() {
                fields[column].set_nullable(true);
            }
            let flat = trace.plan.flat_payload(number - trace.first_class);
            plan.flat_start = flat.as_ref().map(|(start, _)| *start);
            plan.flat_steps = flat.and_then(|(_, flats)| steps(class, flats, &plan.sources[1]));
        }
        let metadata = HashMap::from([("ichno.event".to_owned(), self.name.clone())]);
        self.schema = Arc::new(Schema::new(fields).with_metadata(metadata));
    }
}

fn classes(reader: &Reader) -> impl Iterator<Item = Class<'_>> {
    reader.catalog().classes().enumerate().map(|(n, (trace, class))| (n, &**trace, class))
}

pub(crate) fn time_type(has_epoch: bool) -> DataType {
    if has_epoch {
        DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()))
    } else {
        DataType::Duration(TimeUnit::Nanosecond)
    }
}

/// Gives out names that differ even in case, which SQL and some file systems ignore.
#[derive(Default)]
pub(crate) struct Names(HashMap<String, usize>);

impl Names {
    pub fn from<const N: usize>(taken: [&str; N]) -> Self {
        Self(taken.map(|name| (name.to_owned(), 1)).into())
    }

    pub fn unique(&mut self, wish: &str) -> String {
        let uses = self.0.entry(wish.to_lowercase()).or_default();
        *uses += 1;
        match *uses {
            1 => wish.to_owned(),
            uses => self.unique(&format!("{wish}_{uses}")),
        }
    }
}

fn columns(trace: &Trace, class: &EventRecordClass) -> Vec<(Field, Source)> {
    let mut names = Names::from([TIME]);
    let mut plain = HashSet::from([TIME]);
    let mut columns = Vec::new();
    // Inner scopes come first, and so keep the plain names.
    for (scope, prefix) in Scope::NAMED.into_iter().zip(["fields", "context", "stream", "packet"]) {
        let members = trace.class().root(class, scope).map_or(&[][..], FieldClass::members);
        let shown = members.iter().enumerate().filter(|(_, member)| !member.class.has_role());
        for (member, Member { name, class, .. }) in shown {
            let name =
                if plain.insert(name) { name.to_string() } else { format!("{prefix}.{name}") };
            let source = Source { scope, member, is_label: false, column: 0 };
            let field = Field::new(names.unique(&name), bare_type(class), is_nullable(class));
            columns.push((field, source));
            if class.mappings().is_some() {
                let label = Field::new(format!("{name}_label"), DataType::Utf8, true);
                columns.push((label, Source { is_label: true, ..source }));
            }
        }
    }
    for (label, _) in columns.iter_mut().filter(|(_, source)| source.is_label) {
        *label = label.clone().with_name(names.unique(label.name()));
    }
    columns.sort_by_key(|(_, source)| source.scope);
    columns
}

fn is_nullable(class: &FieldClass) -> bool {
    matches!(class, FieldClass::Optional { .. }) || bare_type(class) == DataType::Null
}

/// With the label, if there is one.
fn data_type(class: &FieldClass) -> DataType {
    match class.mappings() {
        None => bare_type(class),
        Some(_) => structure([("value", bare_type(class)), ("label", DataType::Utf8)]),
    }
}

fn bare_type(class: &FieldClass) -> DataType {
    use DataType::*;
    match class {
        FieldClass::Integer(_) | FieldClass::BitArray { .. } => {
            let [unsigned_type, signed_type] = match class.fixed_length().map_or(64, |b| b.length) {
                ..=8 => [UInt8, Int8],
                9..=16 => [UInt16, Int16],
                17..=32 => [UInt32, Int32],
                33..=64 => [UInt64, Int64],
                _ => return Utf8,
            };
            if class.is_signed() { signed_type } else { unsigned_type }
        }
        FieldClass::Boolean(_) => Boolean,
        FieldClass::Float { bits, exponent_length } => {
            match (*exponent_length, bits.length - exponent_length) {
                (..=8, ..=24) => Float32,
                (..=11, ..=53) => Float64,
                _ => Utf8,
            }
        }
        FieldClass::String { .. } => Utf8,
        FieldClass::Blob { .. } => Binary,
        FieldClass::Structure { members, .. } => {
            structure(members.iter().map(|member| (&*member.name, data_type(&member.class))))
        }
        FieldClass::Array { element, .. } => DataType::new_list(data_type(element), true),
        FieldClass::Optional { field, .. } => data_type(field),
        // Parquet has no unions.
        FieldClass::Variant { options, .. } => {
            structure(options.iter().map(|o| (&*o.member.name, data_type(&o.member.class))))
        }
    }
}

fn structure<'a>(members: impl IntoIterator<Item = (&'a str, DataType)>) -> DataType {
    let mut names = Names::default();
    let field = |(name, kind): (&str, _)| {
        Field::new(names.unique(if name.is_empty() { "option" } else { name }), kind, true)
    };
    let fields: Fields = members.into_iter().map(field).collect();
    // Nor has it empty structures.
    if fields.is_empty() { DataType::Null } else { DataType::Struct(fields) }
}

fn steps(class: &EventRecordClass, flats: Vec<Flat>, sources: &[Source]) -> Option<Vec<Step>> {
    let is_plain = |class: &FieldClass| match class {
        FieldClass::Float { bits, exponent_length } => {
            [(32, 8), (64, 11)].contains(&(bits.length, *exponent_length))
        }
        _ => matches!(class, FieldClass::Integer(_) | FieldClass::String { .. }),
    };
    let members = class.payload.as_ref()?.members();
    let mut steps: Vec<_> =
        flats.into_iter().map(|flat| Step { flat, column: None, label: None }).collect();
    for source in sources {
        let step = &mut steps[source.member];
        match &members[source.member].class {
            FieldClass::Integer(IntegerClass { mappings: Some(all), signed, .. })
                if source.is_label =>
            {
                step.label = Some((source.column, all.clone(), *signed));
            }
            FieldClass::Array { element, .. }
                if is_plain(element) && element.mappings().is_none() =>
            {
                step.column = Some(source.column);
            }
            class if is_plain(class) => step.column = Some(source.column),
            _ => return None,
        }
    }
    Some(steps)
}
