//! The library's functions that ask about the machine, or act on it.

use std::ffi::OsStr;
use std::net::Ipv6Addr;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use ichno_capture::syscall;

use super::evaluate::{Outcome, Run, Stop, fail};
use super::{Symbol, jiffy_ns};
use crate::program::library::{Library, SymbolPart};
use crate::program::node::Node;
use crate::value::Value;

/// The kernel's numbers for the system calls of 32-bit programs are raised by this.
const COMPAT_SYSCALLS: i64 = 1 << 32;

impl Run<'_> {
    pub(super) fn of_system(&mut self, function: Library, node: &Node) -> Outcome {
        let parts = &node.parts[..];
        Ok(match function {
            Library::Symbol { is_in_kernel, part } => {
                let address = self.integer(&parts[0])? as u64;
                let wants_line =
                    matches!(part, SymbolPart::File | SymbolPart::Line | SymbolPart::FileAndLine);
                let symbol = self.host.symbol(
                    (!is_in_kernel).then_some(self.moment.pid),
                    address,
                    wants_line,
                );
                if part == SymbolPart::Module && symbol.module.is_none() {
                    return Err(fail(node, format!("no module is known at {address:#x}")));
                }
                Value::text(describe(symbol, part, address))
            }
            Library::LocalDate => {
                let time = jiff::Timestamp::from_second(self.integer(&parts[0])?);
                let time = time
                    .map_err(|_| fail(node, "this time has no date"))?
                    .to_zoned(jiff::tz::TimeZone::system());
                let text = jiff::fmt::strtime::format(&*self.text(&parts[1])?, &time);
                Value::text(text.map_err(|error| fail(node, error.to_string()))?)
            }
            Library::ErrorName => {
                let number = self.integer(&parts[0])?.unsigned_abs();
                let name = i32::try_from(number)
                    .ok()
                    .and_then(|number| syscalls::Errno::new(number).name());
                Value::text(name.map_or_else(
                    || if number == 0 { "0".into() } else { format!("E#{number}") },
                    str::to_owned,
                ))
            }
            Library::SyscallName => {
                let number = self.integer(&parts[0])?;
                let name = if number >= COMPAT_SYSCALLS {
                    syscall::name((number - COMPAT_SYSCALLS) as usize, true)
                } else {
                    syscall::name(number as usize, false)
                };
                Value::text(
                    name.map_or_else(|| format!("syscall_{}", number as i32), str::to_owned),
                )
            }
            Library::SyscallNumber => {
                let number =
                    syscall::number(&String::from_utf8_lossy(&self.text(&parts[0])?), false);
                Value::Integer(number.map_or(-1, |number| number as i64))
            }
            Library::Ipv6Address => {
                let bytes = <[u8; 16]>::try_from(&*self.text(&parts[0])?)
                    .map_err(|_| fail(node, "this is no IPv6 address"))?;
                Value::text(Ipv6Addr::from(bytes).to_string())
            }
            Library::Argument => {
                let index = (self.integer(&parts[0])? as usize).wrapping_sub(1);
                Value::text(self.program.options.arguments.get(index).map_or("", |text| text))
            }
            Library::PageSize => Value::Integer(rustix::param::page_size() as i64),
            Library::OwnPid => Value::Integer(std::process::id().into()),
            Library::Hz => Value::Integer((1_000_000_000 + jiffy_ns() / 2) / jiffy_ns()),
            Library::IsInTarget => {
                let pid = u32::try_from(self.integer(&parts[0])?);
                Value::Integer(pid.is_ok_and(|pid| self.state.target_set.contains(&pid)).into())
            }
            Library::JoinTarget => {
                let pid = self.integer(&parts[0])? as u32;
                if self.truth(&parts[1])? {
                    self.state.target_set.insert(pid);
                } else {
                    self.state.target_set.remove(&pid);
                }
                Value::ZERO
            }
            Library::PidOfThread => {
                let tid = self.integer(&parts[0])? as u32;
                let pid = self.host.pid_of_thread(tid);
                if pid.is_none() {
                    self.warn(node.span.says("the trace does not tell the process of some thread, so that thread's own id stands for it"));
                }
                Value::Integer(pid.unwrap_or(tid).into())
            }
            Library::System => {
                let command = self.text(&parts[0])?;
                self.state.flush(self.host);
                let child = Command::new("sh")
                    .arg("-c")
                    .arg(OsStr::from_bytes(&command))
                    .stdin(Stdio::null())
                    .spawn();
                let mut child =
                    child.map_err(|error| fail(node, format!("cannot run a shell: {error}")))?;
                // As in SystemTap, the script goes on meanwhile.
                std::thread::spawn(move || child.wait());
                Value::ZERO
            }
            Library::SwitchFile => {
                self.state.flush(self.host);
                self.host.switch_file();
                Value::ZERO
            }
            Library::Abort => {
                self.state.wants_exit = true;
                return Err(Stop::Abort);
            }
            other => unreachable!("{other:?} is evaluated elsewhere"),
        })
    }
}

/// What is not known is shown as the address.
fn describe(Symbol { function, module, line }: Symbol, part: SymbolPart, address: u64) -> String {
    let known = match part {
        SymbolPart::Name => function.map(|(name, ..)| name),
        SymbolPart::Module => module,
        SymbolPart::File => line.map(|(file, _)| file),
        SymbolPart::Line => line.map(|(_, number)| number.to_string()),
        SymbolPart::FileAndLine => line.map(|(file, number)| format!("{file}:{number}")),
        SymbolPart::Data => {
            let place = function.map_or_else(
                || format!("{address:#x}"),
                |(name, offset, size)| format!("{name}+{offset:#x}/{size:#x}"),
            );
            Some(place + &module.map(|module| format!(" [{module}]")).unwrap_or_default())
        }
    };
    known.unwrap_or_else(|| format!("{address:#x}"))
}
