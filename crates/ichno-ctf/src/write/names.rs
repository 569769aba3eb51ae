//! Gives a trace class the names that TSDL needs.

use std::collections::HashSet;

use crate::model::*;
use crate::read::is_identifier;

/// Each name as it is or, where TSDL cannot spell it, with underscores until it can and is unique.
pub(super) fn identifiers<'a>(names: impl Iterator<Item = &'a String> + Clone) -> Vec<String> {
    let mut taken: HashSet<_> = names.clone().cloned().collect();
    let spell = |(index, name): (usize, &String)| {
        if is_identifier(name) {
            return name.clone();
        }
        let mut new = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if !is_identifier(&new) {
            new.insert(0, '_');
        }
        while !taken.insert(new.clone()) {
            new += &format!("_{index}");
        }
        new
    };
    names.enumerate().map(spell).collect()
}

impl TraceClass {
    /// With every name of an event's field escaped, which keeps it from being a keyword and keeps
    /// a leading underscore. Booleans and bit arrays become the integers that they are laid out as.
    pub fn for_tsdl(&self) -> Self {
        let mut class = self.clone();
        let mut plain = HashSet::new();
        for member in self
            .streams
            .iter()
            .flat_map(|stream| &stream.packet_context)
            .flat_map(FieldClass::members)
        {
            plain.extend(is_plain(member).then(|| member.name.clone()));
        }
        let streams =
            class.streams.iter_mut().flat_map(|s| [&mut s.packet_context, &mut s.common_context]);
        let events =
            class.events.iter_mut().flat_map(|e| [&mut e.specific_context, &mut e.payload]);
        for root in streams.chain(events).flatten() {
            escape(root, &plain, &mut Vec::new());
        }
        for event in class.events.iter_mut() {
            event.name.get_or_insert_default();
        }
        class
    }
}

/// Other readers look for these in a packet's context by their exact names.
fn is_plain(member: &Member) -> bool {
    member.class.has_role() || &*member.name == "cpu_id"
}

/// `path` leads to `class`.
fn escape(class: &mut FieldClass, plain: &HashSet<Name>, path: &mut Vec<Name>) {
    if let Some(location) = class.location_mut() {
        // Babeltrace 2.0 cannot parse a variant's tag that begins with its scope.
        let outer = path
            .iter()
            .zip(&location.path[..location.path.len() - 1])
            .take_while(|(a, b)| a == b)
            .count();
        let escaped = |name: &Name| {
            if plain.contains(name) { name.clone() } else { format!("_{name}").into() }
        };
        location.origin = Origin::Nearest;
        location.path = location.path[outer..].iter().map(escaped).collect();
    }
    match class {
        FieldClass::Structure { members, .. } => {
            for member in members {
                member.escaped = !plain.contains(&member.name);
                path.push(member.name.clone());
                escape(&mut member.class, plain, path);
                path.pop();
            }
        }
        FieldClass::Boolean(bits) | FieldClass::BitArray { bits, flags: None } => {
            *class = FieldClass::Integer(IntegerClass::new(Some(*bits), false));
        }
        _ => {
            for child in class.children_mut() {
                escape(child, plain, path);
            }
        }
    }
}
