//! The files that probe points name. For a running process, those are the ones that it has mapped.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use ichno_script::Literal;
use ichno_session::maps::{self, Mapping};
use ichno_symbols::{Binary, Pattern, alternatives, search};

use crate::errors::PointError;
use crate::point::Code;

pub(crate) struct OpenFile {
    pub binary: Arc<Binary>,
    pub file: Arc<File>,
}

/// A file, as a probe point names it.
pub(crate) struct Named {
    pub index: usize,
    pub program: String,
    pub library: Option<String>,
}

#[derive(Default)]
pub struct Files {
    /// What `process` means without a path.
    program: Option<PathBuf>,
    /// A running process, and its files.
    pid: Option<u32>,
    mapped: Vec<Mapping>,
    pub(crate) all: Vec<OpenFile>,
    /// By real path.
    indexes: HashMap<PathBuf, usize>,
    libraries: HashMap<usize, Vec<PathBuf>>,
    pub(crate) warnings: Vec<String>,
}

impl Files {
    pub fn of_command(program: &OsStr) -> Self {
        Self { program: search::program(program), ..Self::default() }
    }

    pub fn of_process(pid: u32) -> Self {
        // Reading this link says why, where ichno may not look at the process.
        let program = maps::program(pid).unwrap_or_else(|| format!("/proc/{pid}/exe").into());
        Self {
            program: Some(program),
            pid: Some(pid),
            mapped: maps::of_process(pid),
            ..Self::default()
        }
    }

    fn mapping(&self, path: &Path) -> Option<&Mapping> {
        let real = path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        let find = |path: &Path| self.mapped.iter().find(|mapping| mapping.path == path);
        find(path).or_else(|| find(&real?))
    }

    fn open(&mut self, path: &Path) -> Result<usize, PointError> {
        let Some(mapping) = self.mapping(path).cloned() else {
            let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            return self.add(&real, || File::open(&real));
        };
        if mapping.is_deleted && !self.indexes.contains_key(&mapping.path) {
            let path = mapping.path.display();
            self.warnings.push(format!("{path} has been replaced or deleted; the probes are in the old file, which the process runs"));
        }
        self.open_mapping(&mapping)
    }

    pub(crate) fn open_mapping(&mut self, mapping: &Mapping) -> Result<usize, PointError> {
        self.add(&mapping.path, || mapping.open())
    }

    fn add(
        &mut self,
        path: &Path,
        open: impl FnOnce() -> io::Result<File>,
    ) -> Result<usize, PointError> {
        if let Some(&index) = self.indexes.get(path) {
            return Ok(index);
        }
        let mut bytes = Vec::new();
        let file = open().and_then(|mut file| file.read_to_end(&mut bytes).map(|_| file));
        let file =
            file.map_err(|cause| ichno_symbols::Error::Unreadable { path: path.into(), cause })?;
        let root = self.pid.map_or_else(|| "/".into(), maps::root);
        let binary = Binary::parse(path, bytes, &root)?;
        if !binary.is_native() {
            return Err(PointError::Foreign(path.to_owned()));
        }
        self.indexes.insert(path.to_owned(), self.all.len());
        self.all.push(OpenFile { binary: binary.into(), file: file.into() });
        Ok(self.all.len() - 1)
    }

    fn libraries(&mut self, program: usize) -> &[PathBuf] {
        self.libraries.entry(program).or_insert_with(|| {
            let OpenFile { binary, file } = &self.all[program];
            let mut all: Vec<_> = self.mapped.iter().map(|mapping| mapping.path.clone()).collect();
            // This machine's loader knows nothing of a file that is in a container, or is gone.
            let identity = |status: io::Result<std::fs::Metadata>| {
                status.ok().map(|status| (status.dev(), status.ino()))
            };
            if identity(binary.path.metadata()) == identity(file.metadata()) {
                all.extend(search::libraries(binary));
            }
            all.dedup();
            all.retain(|path| path.to_string_lossy().contains(".so"));
            all
        })
    }

    fn program_path(&self, process: Option<&Literal>) -> Result<PathBuf, PointError> {
        match process {
            Some(Literal::Text(name)) => {
                let name = OsStr::from_bytes(name);
                let own = self.program.clone().filter(|program| program.file_name() == Some(name));
                let found = own.or_else(|| search::program(name));
                let found =
                    found.or_else(|| Some(PathBuf::from(name)).filter(|path| self.exists(path)));
                found.ok_or_else(|| PointError::NoProgram(name.to_owned()))
            }
            Some(Literal::Integer(pid)) if self.pid != (*pid).try_into().ok() => {
                Err(PointError::NotTheTarget(*pid))
            }
            _ => self.program.clone().ok_or(PointError::NoPath),
        }
    }

    fn exists(&self, path: &Path) -> bool {
        path.is_file() || self.mapping(path).is_some()
    }

    /// What a path with a glob or braces stands for. Any other gives nothing.
    fn expand(&self, path: &str) -> Vec<PathBuf> {
        if !path.contains(['*', '?', '[', '{']) || self.exists(path.as_ref()) {
            return Vec::new();
        }
        let found = |pattern: String| match search::program(pattern.as_ref()) {
            Some(program) => vec![program],
            None => glob::glob(&pattern)
                .into_iter()
                .flatten()
                .flatten()
                .filter(|path| path.is_file())
                .collect(),
        };
        alternatives(path).into_iter().flat_map(found).collect()
    }

    pub(crate) fn find(&mut self, code: &Code) -> Result<Vec<Named>, PointError> {
        let paths = match &code.process {
            Some(Literal::Text(path)) => self.expand(&String::from_utf8_lossy(path)),
            _ => Vec::new(),
        };
        if paths.is_empty() {
            return self.find_in(&self.program_path(code.process.as_ref())?, code);
        }
        // A glob also matches scripts, and files that lack the library.
        let mut outcomes: Vec<_> = paths.iter().map(|path| self.find_in(path, code)).collect();
        if outcomes.iter().all(Result::is_err) {
            return outcomes.swap_remove(0);
        }
        let mut found: Vec<_> = outcomes.into_iter().flatten().flatten().collect();
        found.sort_by_key(|named| named.index);
        found.dedup_by_key(|named| named.index);
        Ok(found)
    }

    fn find_in(&mut self, path: &Path, code: &Code) -> Result<Vec<Named>, PointError> {
        let index = self.open(path)?;
        let program = self.name(index);
        let Some(library) = &code.library else {
            return Ok(vec![Named { index, program, library: None }]);
        };
        let mut paths = vec![PathBuf::from(library)];
        if !library.contains('/') || !self.exists(&paths[0]) {
            let endings = |name: String| ["", ".so*", ".*"].map(|ending| format!("{name}{ending}"));
            let pattern = Pattern::new(alternatives(library).into_iter().flat_map(endings));
            paths = self.libraries(index).to_vec();
            paths.retain(|path| pattern.matches_path(&path.to_string_lossy()));
            if paths.is_empty() && library.contains('/') {
                paths = self.expand(library);
            }
        }
        let mut found = paths.iter().map(|path| self.open(path)).collect::<Result<Vec<_>, _>>()?;
        found.sort_unstable();
        found.dedup();
        if found.is_empty() {
            return Err(PointError::NoLibrary {
                program: path.to_owned(),
                library: library.clone(),
            });
        }
        Ok(found
            .into_iter()
            .map(|index| Named { index, program: program.clone(), library: Some(self.name(index)) })
            .collect())
    }

    pub(crate) fn name(&self, index: usize) -> String {
        self.all[index].binary.path.to_string_lossy().into_owned()
    }

    /// Opens the program and its unwinder's library, where exceptions can cross the probed functions.
    pub(crate) fn open_unwinder(&mut self) {
        let Some(program) = self.program.clone().and_then(|path| self.open(&path).ok()) else {
            return;
        };
        if self.all.iter().any(|file| file.binary.unwinds()) {
            let unwinder = Pattern::new(["libgcc_s.so*"]);
            let libraries = self.libraries(program);
            if let Some(path) = libraries
                .iter()
                .find(|path| unwinder.matches_path(&path.to_string_lossy()))
                .cloned()
            {
                // Without it, calls that leave by an exception only lack their end.
                let _ = self.open(&path);
            }
        }
    }
}
