//! Spans, which any producer writes as two events named `NAME_begin` and `NAME_end`.

use super::class::Class;
use crate::entities::Entities;
use crate::meaning::{Naming, Role};
use crate::step::SliceKind;

pub(super) fn role(class: &Class<'_>, entities: &mut Entities) -> Option<Role> {
    let stem = |own: &str, other: &str| {
        let stem = class.name().strip_suffix(own)?;
        class.siblings.contains(&*format!("{stem}{other}")).then_some(stem)
    };
    let entry = stem("_begin", "_end");
    let label = entities.label(entry.or(stem("_end", "_begin"))?);
    Some(Role::Call {
        kind: SliceKind::Span,
        naming: Naming::Fixed(label),
        is_entry: entry.is_some(),
    })
}
