//! Turns the names of the kernel's members into expressions that read them.

use std::sync::Arc;

use ichno_capture::{Arithmetic, LocationExpression};

use super::own_task::{LEVEL_OFFSET, Offsets, UPID_BYTES};
use crate::btf::{Btf, Shape};

/// `None` where this kernel lacks what it would read. A field is then left out.
pub type Reading = Option<LocationExpression>;

#[derive(Clone)]
pub enum Layouts {
    Described(Arc<Btf>),
    /// Without BTF, only the first members of a task are known.
    Measured(Offsets),
}

/// A tracepoint's argument.
pub fn argument(index: u16) -> Reading {
    Some(LocationExpression::Register(index))
}

impl Layouts {
    pub fn btf(&self) -> Option<&Btf> {
        match self {
            Self::Described(btf) => Some(btf),
            Self::Measured(_) => None,
        }
    }

    /// Reads `path`, such as `se.cfs_rq.throttle_count`, in the `structure` that `pointer` points
    /// to. Pointers on the way are followed, and an array or a structure gives its address.
    pub fn member(&self, pointer: &Reading, structure: &str, path: &str) -> Reading {
        match self {
            Self::Described(_) => Some(self.typed_member(pointer, structure, path)?.0),
            Self::Measured(offsets) => {
                let (offset, bytes) = match (structure, path) {
                    ("task_struct", "pid") => (offsets.pid, 4),
                    ("task_struct", "tgid") => (offsets.tgid, 4),
                    ("task_struct", "comm") => {
                        return Some(pointer.clone()?.plus(offsets.comm as i64));
                    }
                    ("task_struct", "prio") => (offsets.prio?, 4),
                    ("task_struct", "thread_info.cpu") => (offsets.cpu?, 4),
                    ("task_struct", "thread_pid") => (offsets.thread_pid?.0, 8),
                    ("pid", "level") => (LEVEL_OFFSET, 4),
                    ("pid", "numbers") => {
                        return Some(pointer.clone()?.plus(offsets.thread_pid?.1 as i64));
                    }
                    _ => return None,
                };
                Some(pointer.clone()?.plus(offset as i64).load(bytes))
            }
        }
    }

    pub fn typed_member(
        &self,
        pointer: &Reading,
        structure: &str,
        path: &str,
    ) -> Option<(LocationExpression, Shape<'_>)> {
        let btf = self.btf()?;
        let mut value = pointer.clone()?;
        let mut shape = btf.shape(btf.structure(structure)?);
        for name in path.split('.') {
            let (Shape::Record(record, _) | Shape::Pointer(record)) = shape else { return None };
            let member = btf.member(record, name)?;
            shape = btf.shape(member.of);
            value = value.plus((member.bit_offset / 8).into());
            value = match shape {
                Shape::Integer { is_signed, .. } if member.bits > 0 => {
                    value.load(8).bits(member.bit_offset % 8, member.bits, is_signed)
                }
                Shape::Integer { bytes, .. } => value.load(bytes),
                Shape::Pointer(_) => value.load(8),
                _ => value,
            };
        }
        Some((value, shape))
    }

    pub fn task(&self, task: &Reading, path: &str) -> Reading {
        self.member(task, "task_struct", path)
    }

    /// The CPU that a task runs on, or is queued for.
    pub fn cpu(&self, task: &Reading) -> Reading {
        self.task(task, "thread_info.cpu").or_else(|| self.task(task, "cpu"))
    }

    /// How deep the task's pid namespace lies, and the address of its ids in every namespace.
    pub fn ids(&self, task: &Reading) -> (Reading, Reading) {
        let pid = self.task(task, "thread_pid");
        (self.member(&pid, "pid", "level"), self.member(&pid, "pid", "numbers"))
    }

    /// The inode of the task's own pid namespace.
    pub fn namespace_inode(&self, task: &Reading) -> Reading {
        let (level, numbers) = self.ids(task);
        let upid = numbers?.binary(Arithmetic::Add, level?.with(Arithmetic::Multiply, UPID_BYTES));
        self.member(&Some(upid), "upid", "ns.ns.inum")
    }

    /// Of a task's place in the list of all processes.
    pub fn task_list_offset(&self) -> Option<usize> {
        let btf = self.btf()?;
        Some(btf.member(btf.structure("task_struct")?, "tasks")?.bit_offset as usize / 8)
    }

    /// The offsets of a task's `thread_pid`, and of the `numbers` in that.
    pub fn thread_pid_offsets(&self) -> Option<(usize, usize)> {
        match self {
            Self::Measured(offsets) => offsets.thread_pid,
            Self::Described(btf) => {
                let offset = |structure, name| {
                    Some(btf.member(btf.structure(structure)?, name)?.bit_offset as usize / 8)
                };
                offset("task_struct", "thread_pid").zip(offset("pid", "numbers"))
            }
        }
    }
}
