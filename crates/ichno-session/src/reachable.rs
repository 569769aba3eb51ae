//! `ichno env`: the environment in which a program can be attached to later, and the planner of its dormant patches.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use ichno_ring::rendezvous::REACHABLE_VARIABLE;

use crate::clock::Clock;
use crate::context::Context;
use crate::libraries::{self, Library, Unpacked};
use crate::probes::Prober;
use crate::socket::Socket;
use crate::target::{Environment, maps, processes};
use crate::{Error, Functions, Mode, Needs, Observer, Probes, Target};

/// How often a planner looks whether anybody still needs it.
const LOOK: Duration = Duration::from_secs(2);

pub struct Reachable {
    libraries: Unpacked,
    environment: Environment,
}

impl Reachable {
    /// Environments that differ in `functions`, or in `variant`, have their files in different folders.
    pub fn new(functions: &[String], keep: &[String], variant: &[OsString]) -> Result<Self, Error> {
        let libraries = Unpacked::new((functions, variant))?;
        let mut environment = Environment::default();
        libraries.preload(Library::Guard, &mut environment);
        libraries.preload(Library::LttngStandIn, &mut environment);
        environment.set(REACHABLE_VARIABLE, "1".into());
        environment.keep(keep)?;
        Ok(Self { libraries, environment })
    }

    /// Puts a file first in the search path that `variable` holds.
    pub fn provide(
        &mut self,
        variable: &str,
        folder: &str,
        name: &str,
        content: &[u8],
    ) -> Result<(), Error> {
        self.environment.prepend(variable, self.libraries.add(folder, name, content)?);
        Ok(())
    }

    /// `address` is what [`plan`](Self::plan) has announced.
    pub fn use_planner(&mut self, address: OsString) {
        self.libraries.preload(Library::PatchRuntime, &mut self.environment);
        self.environment.set(ichno_capture::patch::PLANNER_VARIABLE, address);
    }

    pub fn variables(self) -> BTreeMap<OsString, OsString> {
        self.environment.0
    }

    /// This process's parent, which may be a subshell, and the parent of that.
    pub fn shells() -> Vec<u32> {
        let parent = std::os::unix::process::parent_id();
        let above = processes::living_process(parent).and_then(|process| process.stat().ok());
        [parent]
            .into_iter()
            .chain(above.map(|stat| stat.ppid as u32).filter(|&pid| pid > 1))
            .collect()
    }

    /// Gives programs their dormant patches, while one of `shells` or of those programs lives.
    pub fn plan(
        self,
        functions: Vec<String>,
        shells: &[u32],
        observer: &mut dyn Observer,
        announce: impl FnOnce(OsString),
    ) -> Result<(), Error> {
        let folder = self.libraries.files_folder();
        let mut context =
            Context::new(Needs { whole_calls: true, ..Needs::default() }, Mode::Discard, None);
        context.dormant_lists = Some(folder.clone());
        let remarks = context.remarks.clone();
        let wanted = Probes::Matching(Functions { include: functions, ..Functions::default() });
        let probes = Prober::new(
            wanted,
            &Target::Command(Vec::new()),
            context,
            &mut Clock::new(false),
            observer,
        )?;
        let mut socket = Socket::open(None, probes, &remarks)?;
        let socket_folder = self.libraries.socket_folder();
        announce(socket.address_with_file(socket_folder, socket_folder));

        std::thread::sleep(LOOK);
        // The first may have been a subshell, which has ended at once.
        if let Some(&shell) = shells.iter().find(|&&pid| processes::living_thread(pid).is_some()) {
            wait_while(|| processes::living_thread(shell).is_some());
        }
        while let Some(pid) = processes::all().into_iter().find(|&pid| has_runtime(pid, &folder)) {
            wait_while(|| has_runtime(pid, &folder));
        }
        Ok(())
    }
}

fn wait_while(holds: impl Fn() -> bool) {
    while holds() {
        std::thread::sleep(LOOK);
    }
}

fn has_runtime(pid: u32, folder: &Path) -> bool {
    let mappings = maps::of_process(pid);
    !processes::is_ichno(pid)
        && libraries::find(Library::PatchRuntime, &mappings)
            .is_some_and(|runtime| runtime.path.starts_with(folder))
}
