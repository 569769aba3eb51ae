//! TSDL gives fields their roles by name; the model states them, as CTF 2 does.

use crate::model::*;
use crate::read::{Error, Result};

pub(super) fn assign_packet_header(header: &mut FieldClass, at: usize) -> Result<()> {
    assign(header, Scope::PacketHeader, true);
    if header.find_role(Role::Magic).is_some_and(|magic| magic.bits.is_some_and(|b| b.length != 32))
    {
        return Err(Error::new(at, "the packet header's `magic` must have 32 bits"));
    }
    let FieldClass::Structure { members, .. } = header else { return Ok(()) };
    for member in members.iter_mut().filter(|member| &*member.name == "uuid") {
        if let FieldClass::Array { element, length: Length::Static(16), .. } = &member.class
            && element.fixed_length().is_some_and(|bits| (bits.length, bits.alignment) == (8, 8))
        {
            member.class = FieldClass::Blob { length: Length::Static(16), is_uuid: true };
        }
    }
    Ok(())
}

/// Assigns the stream's roles and finds its clock, adding the one that TSDL implies if need be.
pub(super) fn assign_stream(
    stream: &mut DataStreamClass,
    clocks: &mut Vec<ClockClass>,
    at: usize,
) -> Result<()> {
    let mut timed = false;
    let mut mapped = Vec::new();
    let roots = [
        (&mut stream.packet_context, Scope::PacketContext),
        (&mut stream.event_header, Scope::EventHeader),
    ];
    for (root, scope) in roots {
        let Some(root) = root else { continue };
        assign(root, scope, true);
        root.walk(&mut |class| match class {
            FieldClass::Integer(integer) if integer.roles.iter().any(|role| role.reads_clock()) => {
                timed = true;
                mapped.extend(integer.mapped_clock.clone());
            }
            _ => {}
        });
    }
    mapped.dedup();
    stream.clock = match (&mapped[..], clocks.len()) {
        _ if !timed => None,
        ([name], _) => clocks.iter().position(|clock| *clock.id == **name),
        ([], 0) => {
            clocks.push(ClockClass::new("default"));
            Some(0)
        }
        ([], 1) => Some(0),
        ([], _) => return Err(Error::new(at, "timestamps need `map` to choose among the clocks")),
        _ => return Err(Error::new(at, "a stream's timestamps are mapped to different clocks")),
    };
    Ok(())
}

fn assign(class: &mut FieldClass, scope: Scope, is_root: bool) {
    let members: Vec<&mut Member> = match class {
        FieldClass::Structure { members, .. } => members.iter_mut().collect(),
        FieldClass::Variant { options, .. } => options.iter_mut().map(|o| &mut o.member).collect(),
        _ => return,
    };
    for member in members {
        let FieldClass::Integer(integer) = &mut member.class else {
            assign(&mut member.class, scope, false);
            continue;
        };
        let in_event = scope == Scope::EventHeader;
        let named = Role::ALL.into_iter().find(|role| role.tsdl_name(scope) == Some(&member.name));
        integer.roles.extend(match named {
            Some(role) if is_root || in_event || role == Role::DataStreamClassId => Some(role),
            _ => (in_event && integer.mapped_clock.is_some()).then_some(Role::Timestamp),
        });
    }
}
