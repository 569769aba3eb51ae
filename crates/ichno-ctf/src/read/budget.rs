//! Limits that both metadata parsers apply while they build field classes.

use super::{Error, Result};
use crate::limits;
use crate::model::FieldClass;

/// Bounds what aliases expand to: forty of them that each use the last twice would fill memory.
pub(super) struct Budget {
    left: usize,
}

impl Budget {
    pub fn new(text: &str) -> Self {
        Self { left: limits::SPARE_FIELD_CLASSES + text.len() }
    }

    /// A copy of `class` for use under `depth` other field classes.
    pub fn copy(&mut self, class: &FieldClass, depth: usize, at: usize) -> Result<FieldClass> {
        let mut copy = class.clone();
        self.charge(&mut copy, depth, at)?;
        Ok(copy)
    }

    /// Pays for `class`, which lies under `depth` other field classes.
    pub fn charge(&mut self, class: &mut FieldClass, depth: usize, at: usize) -> Result<()> {
        check_depth(depth, at)?;
        let cost = 1 + match &*class {
            FieldClass::Variant { options, .. } => options.iter().map(|o| o.ranges.len()).sum(),
            FieldClass::Optional { ranges: Some(ranges), .. } => ranges.len(),
            _ => 0,
        };
        let cost = cost + class.location().map_or(0, |location| location.path.len());
        self.left = self.left.checked_sub(cost).ok_or_else(|| {
            let spare = limits::SPARE_FIELD_CLASSES;
            let limit = format!("{spare} field classes and one per byte of metadata");
            Error::new(at, format!("aliases expand past the limit of {limit}"))
        })?;
        for child in class.children_mut() {
            self.charge(child, depth + 1, at)?;
        }
        Ok(())
    }
}

pub(super) fn check_depth(depth: usize, at: usize) -> Result<()> {
    if depth > limits::NESTING {
        let limit = limits::NESTING;
        return Err(Error::new(at, format!("fields nest past the limit of {limit} levels")));
    }
    Ok(())
}

pub(super) fn check_alignment(bits: u64, at: usize) -> Result<u64> {
    if !bits.is_power_of_two() {
        return Err(Error::new(at, format!("alignment {bits} is not a power of two")));
    }
    at_most(bits, limits::ALIGNMENT_BITS, "alignment", at)
}

pub(super) fn check_length(bits: u64, at: usize) -> Result<u32> {
    if bits == 0 {
        return Err(Error::new(at, "a number needs at least one bit"));
    }
    Ok(at_most(bits, limits::INTEGER_BITS, "length", at)? as u32)
}

pub(super) fn at_most(bits: u64, limit: u64, what: &str, at: usize) -> Result<u64> {
    if bits > limit {
        return Err(Error::new(at, format!("{what} {bits} is past the limit of {limit} bits")));
    }
    Ok(bits)
}
