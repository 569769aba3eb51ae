//! Adds the values that `--arg` names to a function's sites, and a mark's arguments to its site.

use std::sync::{Mutex, OnceLock, PoisonError};

use ichno_capture::{FieldFormat, LocationExpression, Output, PlanError, SavedField, Site};
use ichno_symbols::{Binary, Format, Mark, NamedValue, Pattern, ValueError, function_values};

use crate::Remark;
use crate::remark::{Absent, Remarks};

/// One `NAME` or `FUNCTION:NAME`.
pub(super) struct WantedValue {
    text: String,
    functions: Option<Pattern>,
    name: String,
    is_found: OnceLock<()>,
    /// Why the first function that lacks it does.
    absence: OnceLock<String>,
    /// The functions that have it where no probe can capture it, each with the value's name and the reason.
    skipped: Mutex<Vec<(String, String, String)>>,
}

impl WantedValue {
    pub fn new(text: &str) -> Self {
        // A function's name can hold colons, and a value's cannot.
        let (functions, name) =
            text.rsplit_once(':').map_or((None, text), |(functions, name)| (Some(functions), name));
        Self {
            text: text.to_owned(),
            functions: functions.map(|glob| Pattern::new([glob])),
            name: name.strip_prefix('$').unwrap_or(name).to_owned(),
            is_found: OnceLock::new(),
            absence: OnceLock::new(),
            skipped: Mutex::default(),
        }
    }

    pub fn add_to_call(&self, binary: &Binary, entry: &mut Site, exit: &mut Site) {
        let function = entry.name().to_owned();
        if self.functions.as_ref().is_some_and(|functions| !functions.matches(&function)) {
            return;
        }
        let values = match function_values(binary, entry.address, &self.name) {
            Ok(values) => values,
            Err(
                error @ (ValueError::NoSuchParameter { .. }
                | ValueError::ReturnsNothing
                | ValueError::MalformedName { .. }),
            ) => {
                self.absence.get_or_init(|| explain(&error));
                return;
            }
            Err(error) => return self.skip(&function, &self.name, explain(&error)),
        };
        self.is_found.get_or_init(|| ());
        for (name, error) in values.skipped {
            self.skip(&function, &name, explain(&error));
        }
        for NamedValue { name, at_return, mut output, format } in values.captured {
            let field = SavedField { name: name.clone(), format: field_format(format) };
            let added = if at_return {
                output.expression.read_addresses_at_entry();
                add(exit, output, field, &mut entry.capture.saves)
            } else {
                add(entry, output, field, &mut Vec::new())
            };
            if let Err(limit) = added {
                self.skip(&function, &name, limit.to_string());
            }
        }
    }

    /// `argN` is captured anyway. Naming it as `MARK:argN` changes nothing, and is no mistake.
    pub fn note_mark(&self, site: &Site) {
        let is_meant =
            self.functions.as_ref().is_none_or(|functions| functions.matches(site.name()));
        if is_meant && site.fields.iter().any(|field| self.name == "*" || field.name == self.name) {
            self.is_found.get_or_init(|| ());
        }
    }

    fn skip(&self, function: &str, name: &str, reason: String) {
        self.skipped.lock().unwrap_or_else(PoisonError::into_inner).push((
            reason,
            name.to_owned(),
            function.to_owned(),
        ));
    }

    pub fn report(&self, remarks: &Remarks) {
        let mut skipped =
            std::mem::take(&mut *self.skipped.lock().unwrap_or_else(PoisonError::into_inner));
        skipped.sort();
        for group in skipped.chunk_by(|a, b| a.0 == b.0) {
            let values =
                group.iter().map(|(_, name, function)| format!("{function}:{name}")).collect();
            remarks.add(Remark::ValuesSkipped { values, reason: group[0].0.clone() });
        }
        if skipped.is_empty() && self.is_found.get().is_none() {
            let absent = Absent::Value(self.absence.get().cloned());
            remarks.add(Remark::Unmatched { option: "--arg", pattern: self.text.clone(), absent });
        }
    }
}

/// Captures every argument that a probe can read.
pub(super) fn add_to_mark(binary: &Binary, mark: &Mark, site: &mut Site, remarks: &Remarks) {
    for (operand, number) in mark.arguments.iter().zip(1..) {
        let name = format!("arg{number}");
        let format =
            if operand.starts_with('-') { FieldFormat::Plain } else { FieldFormat::Unsigned };
        let field = SavedField { name: name.clone(), format };
        let output = binary.mark_argument(mark, number).map_err(|error| explain(&error));
        let added = output.and_then(|output| {
            add(site, output, field, &mut Vec::new()).map_err(|limit| limit.to_string())
        });
        if let Err(reason) = added {
            remarks.add(Remark::ValuesSkipped {
                values: vec![format!("{}:{name}", mark.name)],
                reason,
            });
        }
    }
}

fn add(
    site: &mut Site,
    output: Output,
    field: SavedField,
    saves: &mut Vec<LocationExpression>,
) -> Result<(), PlanError> {
    let index = site.capture.add(output, saves, |index| site.fields[index].name == field.name)?;
    if index == site.fields.len() {
        site.fields.push(field);
    }
    Ok(())
}

fn field_format(format: Format) -> FieldFormat {
    match format {
        Format::Signed | Format::Float | Format::Text => FieldFormat::Plain,
        Format::Unsigned | Format::Boolean => FieldFormat::Unsigned,
        Format::Hexadecimal => FieldFormat::Hexadecimal,
        Format::BoundedText(bytes) => FieldFormat::Bounded(bytes),
        Format::CountedText => FieldFormat::Counted,
    }
}

/// The later lines of a message say what to do.
fn explain(error: &ValueError) -> String {
    match error {
        ValueError::NoSuchParameter { parameters, .. } if !parameters.is_empty() => {
            format!("{error}, only {}", crate::listed(parameters))
        }
        ValueError::IsStructure => "it is a structure; name a member, as NAME.MEMBER".into(),
        ValueError::NoDebugInfo(_) => {
            format!("{}, or use arg1 and return", error.to_string().replace("\n ", "; "))
        }
        _ => error.to_string().replace("\n ", "; "),
    }
}
