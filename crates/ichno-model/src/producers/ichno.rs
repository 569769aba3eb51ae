//! ichno's probes of functions, and its stacks. `docs/formats.md` describes their events.

use ichno_stream::{Place, ichno_format};

use super::class::{Class, Shortage};
use crate::entities::Entities;
use crate::meaning::{Naming, Role};
use crate::step::{FrameMeaning, SliceKind};

pub(super) fn role(class: &Class<'_>, entities: &mut Entities) -> Option<Role> {
    Some(match class.name().strip_prefix("ichno:")? {
        event @ ("call" | "return") => Role::Call {
            kind: SliceKind::Function,
            naming: naming(class, entities)?,
            is_entry: event == "call",
        },
        "tail_call" => Role::Jump {
            naming: naming(class, entities)?,
            target_recorded: class.payload("target_recorded"),
        },
        "unwind" => {
            Role::Unwind { frame: class.payload("frame")?, landing: class.payload("landing")? }
        }
        "sample" | "stack" => {
            Role::Stack { functions: class.context("stack")?, period: class.payload("period_ns") }
        }
        _ => return None,
    })
}

/// The field after `function` and `frame`, in the events of a probe in a Go function.
pub(super) fn goroutine(class: &Class<'_>) -> Option<Place> {
    if !class.name().starts_with("ichno:") || ichno_format(class.trace.class()) < 2 {
        return None;
    }
    let (place, name, field) = Place::every(class.trace, class.class).nth(2)?;
    (name == "goroutine" && !field.is_signed()).then_some(place)
}

fn naming(class: &Class<'_>, entities: &mut Entities) -> Option<Naming> {
    let (index, function) = Place::find(class.trace, class.class, "function")?;
    let frame = class.payload("frame")?;
    let names = function.mappings().map_or(&[][..], |mappings| mappings.all());
    let mut labels = vec![Entities::UNKNOWN; names.iter().map(|name| name.ranges.len()).sum()];
    for name in names {
        for &(value, _) in &name.ranges {
            if let Some(label) = labels.get_mut(value as usize) {
                *label = entities.label(&name.label);
            }
        }
    }
    let meaning = if ichno_format(class.trace.class()) < 2 {
        FrameMeaning::Exclusive
    } else if goroutine(class).is_some() {
        FrameMeaning::Opaque
    } else {
        FrameMeaning::Shared
    };
    Some(Naming::Listed { labels, index, frame, meaning })
}

pub(super) fn hint(shortage: Shortage) -> &'static str {
    match shortage {
        Shortage::Discarded { .. } => {
            "the buffer was full: raise `--buffer-size`, or use `--mode block`"
        }
        Shortage::Overwritten { .. } => {
            "old events were overwritten: raise `--buffer-size`, or leave out `--mode overwrite`"
        }
        Shortage::Deleted => "the oldest files were deleted: raise `--max-size`",
        Shortage::LateStart => {
            "a late start is usual in a snapshot and under `--mode overwrite`, where a larger \
             `--buffer-size` reaches further back"
        }
    }
}
