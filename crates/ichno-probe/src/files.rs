//! The files that probe points name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use ichno_script::Literal;
use ichno_symbols::{Binary, Pattern, search};

use crate::point::Code;

#[derive(Default)]
pub struct Files {
    /// What `process` means without a path.
    program: Option<PathBuf>,
    /// A running process, which knows its libraries best.
    pid: Option<u32>,
    pub(crate) all: Vec<Arc<Binary>>,
    /// By real path.
    indexes: HashMap<PathBuf, usize>,
    libraries: HashMap<usize, Vec<PathBuf>>,
}

fn program_of(pid: i64) -> PathBuf {
    let link = PathBuf::from(format!("/proc/{pid}/exe"));
    // The link also leads to a file that has been deleted or replaced.
    link.read_link().ok().filter(|path| path.is_file()).unwrap_or(link)
}

impl Files {
    pub fn of_command(program: &OsStr) -> Self {
        Self { program: search::program(program), ..Self::default() }
    }

    pub fn of_process(pid: u32) -> Self {
        Self { program: Some(program_of(pid.into())), pid: Some(pid), ..Self::default() }
    }

    pub(crate) fn open(&mut self, path: &Path) -> Result<usize, String> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if let Some(&index) = self.indexes.get(&real) {
            return Ok(index);
        }
        let binary = Binary::open(&real).map_err(|error| error.to_string())?;
        if !binary.is_native() {
            return Err(format!("{} is no 64-bit program for this machine", real.display()));
        }
        self.all.push(binary.into());
        Ok(*self.indexes.entry(real).or_insert(self.all.len() - 1))
    }

    fn libraries(&mut self, program: usize) -> &[PathBuf] {
        self.libraries.entry(program).or_insert_with(|| {
            let running =
                self.pid.into_iter().flat_map(search::mappings).map(|mapping| mapping.path);
            let mut all: Vec<_> = running.chain(search::libraries(&self.all[program])).collect();
            all.dedup();
            all.retain(|path| path.to_string_lossy().contains(".so") && path.is_file());
            all
        })
    }

    /// With the start of the probe point that names each.
    pub(crate) fn find(&mut self, code: &Code) -> Result<Vec<(usize, String)>, String> {
        let path = match &code.process {
            Some(Literal::Text(name)) => {
                let name = OsStr::from_bytes(name);
                let own = self.program.clone().filter(|program| program.file_name() == Some(name));
                let found = own
                    .or_else(|| search::program(name))
                    .or_else(|| Some(PathBuf::from(name)).filter(|path| path.is_file()));
                found.ok_or_else(|| {
                    format!("there is no program `{}`, here or on the PATH", name.display())
                })?
            }
            Some(Literal::Integer(pid)) if self.pid == (*pid).try_into().ok() => program_of(*pid),
            Some(Literal::Integer(pid)) => {
                return Err(format!("to probe process {pid}, write -x {pid}"));
            }
            None => self.program.clone().ok_or(
                "`process` needs a path here\n write process(\"PATH\"), or give -c or -x a program",
            )?,
        };
        let program = self.open(&path)?;
        let head = format!("process({:?})", self.all[program].path);
        let Some(library) = &code.library else { return Ok(vec![(program, head)]) };
        let pattern = Pattern::new([library, &format!("{library}.so*")]);
        let mut paths = Vec::from_iter(
            Some(PathBuf::from(library)).filter(|path| library.contains('/') && path.is_file()),
        );
        if paths.is_empty() {
            paths.extend(
                self.libraries(program)
                    .iter()
                    .filter(|path| pattern.matches_path(&path.to_string_lossy()))
                    .cloned(),
            );
        }
        let mut found = paths.iter().map(|path| self.open(path)).collect::<Result<Vec<_>, _>>()?;
        found.sort_unstable();
        found.dedup();
        match found.is_empty() {
            true => Err(format!(
                "{} links no library `{library}`\n name one that it loads later by its path",
                path.display()
            )),
            false => Ok(found
                .into_iter()
                .map(|file| (file, format!("{head}.library({:?})", self.all[file].path)))
                .collect()),
        }
    }

    /// Whether exceptions may cross the functions of these files.
    pub(crate) fn unwinds(&mut self) -> bool {
        let program = self.program.clone().and_then(|path| self.open(&path).ok());
        let is_runtime = |path: &PathBuf| {
            Pattern::new(["libstdc++.so*", "libc++.so*"]).matches_path(&path.to_string_lossy())
        };
        self.all.iter().any(|binary| binary.unwinds())
            || self.libraries(program.unwrap_or(0)).iter().any(is_runtime)
    }
}
