//! Checks every field location and makes it absolute (CTF 2, "Field location procedure").

use std::collections::HashMap;
use std::mem;

use super::{Error, Result};
use crate::model::*;

/// Why a field cannot be the length or selector that another takes it for. Its name comes first.
#[derive(Debug, thiserror::Error)]
enum WrongKey {
    #[error("is no boolean, so `selector-field-ranges` is needed")]
    Condition,
    #[error("selects a variant, but is no enumeration")]
    Tag,
    #[error("is a selector, but no integer")]
    Selector,
    #[error("is a length, but no unsigned integer")]
    Length,
}

pub(super) fn resolve(trace: &mut TraceClass) -> Result<()> {
    let version = trace.version;
    let resolve = |root: &mut Option<FieldClass>, earlier: &[&Option<FieldClass>]| {
        let mut locator = Locator { version, earlier, open: Vec::new() };
        root.as_mut().map_or(Ok(()), |root| locator.visit(root))
    };
    resolve(&mut trace.packet_header, &[])?;
    let header = &trace.packet_header;
    for stream in &mut trace.streams {
        let DataStreamClass { packet_context, event_header, common_context, .. } = stream;
        resolve(packet_context, &[header])?;
        resolve(event_header, &[header, packet_context])?;
        resolve(common_context, &[header, packet_context, event_header])?;
    }
    for EventRecordClass { stream, specific_context, payload, .. } in &mut trace.events {
        let stream = &trace.streams[*stream];
        let shared = [header, &stream.packet_context, &stream.event_header, &stream.common_context];
        resolve(specific_context, &shared)?;
        resolve(payload, &[&shared[..], &[&*specific_context]].concat())?;
    }
    Ok(())
}

/// A structure that holds the field being visited.
#[derive(Default)]
struct Open {
    /// The members before the current one, and their positions by written name.
    earlier: Vec<Member>,
    positions: HashMap<Name, usize>,
    /// The current member's written and plain names.
    current: (Name, Name),
    /// Variant options entered inside the current member, which TSDL paths may name.
    options: Vec<Name>,
}

struct Locator<'a> {
    version: Version,
    /// The roots of the scopes before this one, so its length tells which scope this is.
    earlier: &'a [&'a Option<FieldClass>],
    open: Vec<Open>,
}

/// A location's plain path, and each class that its field can have.
#[derive(Default)]
struct Target<'a> {
    path: Vec<Name>,
    classes: Vec<&'a FieldClass>,
}

impl Locator<'_> {
    fn visit(&mut self, class: &mut FieldClass) -> Result<()> {
        if let Some(location) = class.location() {
            let at = location.at;
            let name = location.path.join(".");
            let Some((scope, target)) = self.find(location) else {
                return Err(Error::new(at, format!("no earlier field is named `{name}`")));
            };
            self.bind(class, &target.classes)
                .map_err(|problem| Error::new(at, format!("`{name}` {problem}")))?;
            if let Some(location) = class.location_mut() {
                *location = FieldLocation { origin: Origin::Scope(scope), path: target.path, at };
            }
        }
        match class {
            FieldClass::Structure { members, .. } => {
                let level = self.open.len();
                self.open.push(Open::default());
                for mut member in mem::take(members) {
                    let written = member.written_name();
                    self.open[level].current = (written.clone(), member.name.clone());
                    self.visit(&mut member.class)?;
                    let open = &mut self.open[level];
                    open.positions.insert(written, open.earlier.len());
                    open.earlier.push(member);
                }
                *members = self.open.swap_remove(level).earlier;
            }
            FieldClass::Variant { options, .. } => {
                // Every root is a structure.
                let level = self.open.len() - 1;
                for option in options {
                    self.open[level].options.push(option.member.written_name());
                    self.visit(&mut option.member.class)?;
                    self.open[level].options.pop();
                }
            }
            FieldClass::Array { element: inner, .. }
            | FieldClass::Optional { field: inner, .. } => {
                self.visit(inner)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn find(&self, location: &FieldLocation) -> Option<(Scope, Target<'_>)> {
        let path = &location.path[..];
        let here = self.earlier.len();
        let in_open = |level| Some((Scope::ALL[here], self.find_open(level, path)?));
        let in_scope = |index: usize| {
            let target = descend(self.earlier.get(index)?.as_ref()?, Vec::new(), path)?;
            Some((Scope::ALL[index], target))
        };
        match location.origin {
            Origin::Scope(scope) if scope as usize == here => in_open(0),
            Origin::Scope(scope) => in_scope(scope as usize),
            Origin::Enclosing(up) => in_open(self.open.len().checked_sub(up + 1)?),
            Origin::Nearest => ((0..self.open.len()).rev().find_map(in_open))
                .or_else(|| (0..here).rev().find_map(in_scope)),
        }
    }

    fn find_open(&self, level: usize, path: &[Name]) -> Option<Target<'_>> {
        let open = self.open.get(level)?;
        let (first, mut rest) = path.split_first()?;
        if let Some(&position) = open.positions.get(first) {
            let member = &open.earlier[position];
            let outer = self.open[..level].iter().map(|open| &open.current.1);
            return descend(&member.class, outer.chain([&member.name]).cloned().collect(), rest);
        }
        if *first != open.current.0 {
            return None;
        }
        self.find_open(level + 1, rest).or_else(|| {
            rest = rest.strip_prefix(&open.options[..])?;
            let named_options = self.version == Version::Ctf1 && !open.options.is_empty();
            named_options.then(|| self.find_open(level + 1, rest))?
        })
    }

    /// Checks that `keys` can serve `class`, and gives a TSDL variant its ranges.
    fn bind(&self, class: &mut FieldClass, keys: &[&FieldClass]) -> Result<(), WrongKey> {
        let integers: Option<Vec<&IntegerClass>> = (keys.iter())
            .map(|key| if let FieldClass::Integer(integer) = key { Some(integer) } else { None })
            .collect();
        match class {
            FieldClass::Optional { ranges, .. }
                if keys.iter().all(|key| matches!(key, FieldClass::Boolean(_))) =>
            {
                *ranges = None;
                Ok(())
            }
            FieldClass::Optional { ranges: None, .. } => Err(WrongKey::Condition),
            FieldClass::Variant { options, .. } if self.version == Version::Ctf1 => {
                let tags: Option<Vec<_>> = integers
                    .and_then(|all| all.iter().map(|integer| integer.mappings.as_ref()).collect());
                select_by_label(options, &tags.ok_or(WrongKey::Tag)?);
                Ok(())
            }
            FieldClass::Optional { .. } | FieldClass::Variant { .. } => {
                integers.map(drop).ok_or(WrongKey::Selector)
            }
            _ => {
                let unsigned = integers.is_some_and(|all| all.iter().all(|key| !key.signed));
                unsigned.then_some(()).ok_or(WrongKey::Length)
            }
        }
    }
}

/// Follows `path` from a field that is already decoded, through every option of its variants.
fn descend<'a>(from: &'a FieldClass, prefix: Vec<Name>, path: &[Name]) -> Option<Target<'a>> {
    let mut target = Target { path: prefix, classes: Vec::new() };
    alternatives(from, &mut target.classes);
    for name in path {
        let mut plain = None;
        for class in mem::take(&mut target.classes) {
            let written = |member: &&Member| {
                if member.escaped {
                    name.strip_prefix('_') == Some(&member.name)
                } else {
                    *name == member.name
                }
            };
            // An option without the member is a fault only when a record selects it.
            if let Some(member) = class.members().iter().find(written) {
                plain = Some(member.name.clone());
                alternatives(&member.class, &mut target.classes);
            }
        }
        target.path.push(plain?);
    }
    Some(target)
}

fn alternatives<'a>(class: &'a FieldClass, found: &mut Vec<&'a FieldClass>) {
    match class {
        FieldClass::Variant { options, .. } => {
            for option in options.iter() {
                alternatives(&option.member.class, found);
            }
        }
        FieldClass::Optional { field, .. } => alternatives(field, found),
        _ => found.push(class),
    }
}

/// CTF 1.8, 4.2.2: an option is selected by the tag's label of the same name.
fn select_by_label(options: &mut [VariantOption], tags: &[&Mappings]) {
    let mut labels: HashMap<&str, &[Range]> = HashMap::new();
    for mapping in tags.iter().flat_map(|tag| tag.all()) {
        labels.insert(&mapping.label, &mapping.ranges);
    }
    for option in options {
        let ranges = (labels.get(&*option.member.written_name()))
            .or_else(|| labels.get(&*option.member.name));
        option.ranges = ranges.map_or_else(Vec::new, |ranges| ranges.to_vec());
    }
}
