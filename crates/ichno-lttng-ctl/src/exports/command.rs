//! Runs the `lttng` stand-in.

use std::ffi::{CStr, OsStr, OsString, c_int};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::types::{self, Handle, KERNEL, PROGRAMS};
use crate::{COMMAND_FOLDER, FLAG, codes};

pub struct Call {
    options: Vec<OsString>,
    /// They follow `--`, so that none is taken for an option.
    operands: Vec<OsString>,
    /// Why it is not worth running.
    fault: Option<c_int>,
}

fn program() -> Option<PathBuf> {
    // SAFETY: all zeros is valid, and the loader's name for this library lasts as long as the library.
    let own = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(program as *const _, &raw mut found) != 0)
            .then(|| CStr::from_ptr(found.dli_fname))?
    };
    Some(
        Path::new(OsStr::from_bytes(own.to_bytes()))
            .parent()?
            .parent()?
            .join(COMMAND_FOLDER)
            .join("lttng"),
    )
}

impl Call {
    pub fn new(words: &[&str]) -> Self {
        Self {
            options: words.iter().map(OsString::from).collect(),
            operands: Vec::new(),
            fault: None,
        }
    }

    /// For the session and the domain of a handle.
    pub fn on(words: &[&str], handle: Option<&Handle>) -> Self {
        let Some(handle) = handle else { return Self::new(words).refused(codes::INVALID) };
        let call = Self::new(words)
            .option("session", Some(types::read(&handle.session)).filter(|name| !name.is_empty()));
        match handle.domain.kind {
            KERNEL => call.flag("kernel", true),
            PROGRAMS => call.flag("userspace", true),
            _ => call.refused(codes::UNKNOWN_DOMAIN),
        }
    }

    pub fn refused(self, code: c_int) -> Self {
        Self { fault: self.fault.or(Some(code)), ..self }
    }

    pub fn flag(mut self, name: &str, is_set: bool) -> Self {
        self.options.extend(is_set.then(|| format!("--{name}").into()));
        self
    }

    pub fn option(mut self, name: &str, value: Option<impl AsRef<OsStr>>) -> Self {
        self.options.extend(
            value.map(|value| [format!("--{name}=").as_ref(), value.as_ref()].join(OsStr::new(""))),
        );
        self
    }

    pub fn number(self, name: &str, value: Option<impl ToString>) -> Self {
        self.option(name, value.map(|value| value.to_string()))
    }

    /// It must be there.
    pub fn operand(mut self, value: Option<&OsStr>) -> Self {
        let Some(value) = value else { return self.refused(codes::INVALID) };
        self.operands.push(value.into());
        self
    }

    pub fn values(self) -> Result<Vec<OsString>, c_int> {
        self.fault.map_or(Ok(()), Err)?;
        let mut command = Command::new(program().ok_or(codes::NO_DAEMON)?);
        command.arg(FLAG).args(self.options).arg("--").args(self.operands);
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|_| codes::NO_DAEMON)?;
        let mut output = Vec::new();
        let _ = child.stdout.take().map(|mut pipe| pipe.read_to_end(&mut output));
        // The caller may reap its children itself, so the status tells nothing.
        let _ = child.wait();
        let mut words = output.split_inclusive(|&byte| byte == 0).map(types::read);
        match words.next().map_or(codes::INVALID, types::number) {
            codes::OK => Ok(words.map(OsString::from).collect()),
            code => Err(code),
        }
    }

    /// 0, or a negative code.
    pub fn status(self) -> c_int {
        self.values().map_or_else(|code| -code, |_| 0)
    }
}
