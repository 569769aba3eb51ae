//! One file's uprobes: loading their programs, and attaching them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use ichno_capture::Site;
use ichno_symbols::Binary;

use crate::place::{Caveats, Placement, Probe, place};
use crate::shape::{SITE_BITS, Shape};
use crate::sys::{Place, Program, ProgramKind};
use crate::{Error, Kernel, emit};

/// Shapes that one program chooses between. The verifier limits its branches.
const SHAPES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every process that maps the file. The programs leave out those outside the target.
    File,
    /// One process, by way of one of its living threads.
    Process { pid: u32, tid: u32 },
}

pub struct Uprobes {
    /// It keeps the very file that was read, whatever becomes of its path.
    file: File,
    /// In the order of attaching. At one instruction, the kernel runs the probe that was attached last first.
    probes: Vec<Probe>,
    shapes: Vec<Shape>,
    /// One for each run of [`SHAPES`], if the kernel has `uprobe_multi`.
    multi_programs: Vec<Program>,
}

impl Uprobes {
    /// In the file.
    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        self.probes.iter().map(|probe| probe.place.offset)
    }

    /// Later attachments lack the probes of this mark, or of the call with this entry.
    pub fn remove(&mut self, site: u32) {
        self.probes.retain(|probe| probe.place.cookie >> SITE_BITS != u64::from(site));
    }
}

/// Probes stay attached while this lives.
#[derive(Default)]
pub struct Attachment {
    pub(crate) descriptors: Vec<OwnedFd>,
    /// It stops working when this thread ends.
    pub anchor: Option<u32>,
}

impl Attachment {
    /// The probes end when these are closed.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.descriptors.iter().map(OwnedFd::as_fd)
    }
}

impl Drop for Attachment {
    /// The kernel waits tens of milliseconds for each, and those waits can overlap.
    fn drop(&mut self) {
        const THREADS: usize = 16;
        let share = self.descriptors.len().div_ceil(THREADS);
        std::thread::scope(|scope| {
            while !self.descriptors.is_empty() {
                let some = self.descriptors.split_off(self.descriptors.len().saturating_sub(share));
                scope.spawn(|| drop(some));
            }
        });
    }
}

impl Kernel {
    /// `binary` is the content of `file`, and `first_site` the number that the first site's hits carry.
    /// A site is skipped where it needs a probe at an offset that `is_patched`.
    pub fn load(
        &self,
        file: File,
        binary: &Binary,
        sites: &[Site],
        first_site: u32,
        is_patched: &dyn Fn(u64) -> bool,
    ) -> Result<(Uprobes, Caveats), Error> {
        let limit = 1 << SITE_BITS;
        if first_site as usize + sites.len() > limit {
            return Err(Error::TooManySites { limit });
        }
        let Placement { probes, shapes, caveats } =
            place(binary, sites, first_site, self.has_safe_return_probes, is_patched);
        Ok((self.load_probes(file, probes, shapes)?, caveats))
    }

    pub(crate) fn load_probes(
        &self,
        file: File,
        mut probes: Vec<Probe>,
        shapes: Vec<Shape>,
    ) -> Result<Uprobes, Error> {
        probes.sort_by_key(|probe| Reverse(probe.rank));
        let context = self.context(None);
        let kind = ProgramKind::MultiUprobe { is_sleepable: context.is_sleepable };
        let runs = shapes.chunks(SHAPES).filter(|_| self.has_multi);
        let multi_programs =
            runs.map(|run| Program::load(&emit::program(context, run, None), kind));
        let multi_programs = multi_programs.collect::<Result<_, _>>()?;
        Ok(Uprobes { file, probes, shapes, multi_programs })
    }

    pub fn attach(&self, uprobes: &Uprobes, scope: Scope) -> Result<Attachment, Error> {
        let path =
            CString::new(format!("/proc/self/fd/{}", uprobes.file.as_raw_fd())).unwrap_or_default();
        match scope {
            Scope::File if self.has_multi => link(uprobes, &path, 0),
            // A link finds a process's memory by its first thread.
            Scope::Process { pid, tid } if self.has_multi && pid == tid => {
                link(uprobes, &path, pid)
            }
            Scope::File => self.open_events(uprobes, &path, None),
            Scope::Process { pid, tid } => self.open_events(uprobes, &path, Some((pid, tid))),
        }
    }

    fn open_events(
        &self,
        uprobes: &Uprobes,
        path: &CString,
        ids: Option<(u32, u32)>,
    ) -> Result<Attachment, Error> {
        let (pid, tid) = ids.unzip();
        let context = self.context(pid);
        let mut attachment = Attachment { descriptors: Vec::new(), anchor: tid };
        for probe in &uprobes.probes {
            let code = emit::program(
                context,
                &uprobes.shapes[probe.shape..=probe.shape],
                Some(probe.place.cookie),
            );
            let program =
                Program::load(&code, ProgramKind::Uprobe { is_sleepable: context.is_sleepable })?;
            attachment.descriptors.push(program.open_uprobe(
                path,
                &probe.place,
                probe.is_return,
                tid,
            )?);
        }
        Ok(attachment)
    }
}

fn link(uprobes: &Uprobes, path: &CString, pid: u32) -> Result<Attachment, Error> {
    let mut groups = BTreeMap::<_, Vec<Place>>::new();
    for probe in &uprobes.probes {
        let cookie = probe.place.cookie | ((probe.shape % SHAPES) as u64) << (2 * SITE_BITS);
        let group = (Reverse(probe.rank), probe.shape / SHAPES, probe.is_return);
        groups.entry(group).or_default().push(Place { cookie, ..probe.place });
    }
    let mut attachment = Attachment::default();
    for ((_, run, is_return), places) in groups {
        let link = uprobes.multi_programs[run].link_uprobes(path, &places, is_return, pid);
        attachment.descriptors.push(link.map_err(Error::refused("attach a probe"))?);
    }
    Ok(attachment)
}
