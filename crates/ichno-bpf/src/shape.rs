//! What a uprobe does when it is hit. Many probes share one shape, and so one piece of program.

use ichno_capture::{CapturePlan, LocationExpression};

/// A cookie is the site, the call's entry site and the shape, from its low bits up.
pub const SITE_BITS: u32 = 24;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub capture: CapturePlan,
    /// The same at a call's entry and its return.
    pub frame: LocationExpression,
    /// Added to the frame in the table of open calls.
    pub salt: Option<LocationExpression>,
    pub goroutine: Option<LocationExpression>,
    /// It is no hit where this is 0.
    pub condition: Option<LocationExpression>,
    /// Where the probe is in its file, if an expression needs that.
    pub address: u64,
    pub table_use: TableUse,
    pub moment: Moment,
    pub is_reported: bool,
    /// It stands for a return, and the `ret` has not run yet.
    pub is_before_return: bool,
}

/// Of the table of open calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TableUse {
    None,
    Open,
    Close,
    /// It is no hit unless the call is in the table.
    CloseIfOpen,
}

/// The end of a call takes its time first and any other hit last, so that a duration leaves out
/// the capture at both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Moment {
    Other,
    Return,
    TailCall,
}

impl Shape {
    pub fn new(capture: CapturePlan) -> Self {
        Self {
            capture,
            frame: LocationExpression::Constant(0),
            salt: None,
            goroutine: None,
            condition: None,
            address: 0,
            table_use: TableUse::None,
            moment: Moment::Other,
            is_reported: true,
            is_before_return: false,
        }
    }

    pub fn needs_address(&self) -> bool {
        let is_address = |part: &LocationExpression| matches!(part, LocationExpression::Address(_));
        self.capture.uses(is_address)
            || self.condition.as_ref().is_some_and(|condition| condition.any(&is_address))
    }
}
