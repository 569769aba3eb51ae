//! ROS 2's callbacks. Their names come from its start-up events, which `crate::ros2` reads.

use super::class::Class;
use crate::entities::Entities;
use crate::meaning::{Naming, Role};
use crate::step::SliceKind;

pub(super) fn role(class: &Class<'_>, _: &mut Entities) -> Option<Role> {
    let is_entry = match class.name() {
        "ros2:callback_start" => true,
        "ros2:callback_end" => false,
        _ => return None,
    };
    let naming = Naming::Callback(class.payload("callback")?);
    Some(Role::Call { kind: SliceKind::Span, naming, is_entry })
}
