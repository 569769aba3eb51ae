//! Arms the handlers of the kernel's probe points at the events of a kernel trace.

use ichno_bpf::events::Syscall;
use ichno_script::{Engine, Miss, Names, Point, Target, Term, Type, Unreadable};
use wildmatch::WildMatch;

use super::binder::{Binder, Switch};
use super::syscalls::{SyscallFields, call_of};
use crate::fields::Fields;
use crate::kernel::{KernelPoint, syscall_named};

/// Perf puts a tracepoint's system before its name.
fn without_system(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

impl Binder<'_> {
    fn classes_named(&self, test: impl Fn(&str) -> bool) -> Vec<usize> {
        (0..self.classes.len()).filter(|&class| test(self.classes[class].1.name())).collect()
    }

    pub(super) fn attach_kernel(
        &mut self,
        engine: &mut Engine<'_>,
        handler: usize,
        wanted: &KernelPoint,
        point: &Point,
    ) -> Result<(), Miss> {
        let absent = |reason: String| Err(Miss::Absent(point.span.says(reason)));
        let glob = match wanted {
            KernelPoint::Tracepoint(glob) => without_system(glob),
            KernelPoint::Switched => "sched_switch",
            KernelPoint::Syscall { .. }
                if self.classes_named(|name| call_of(name, false).is_some()).is_empty() =>
            {
                return absent(
                    "the trace has no system calls\n record them with --syscalls".into(),
                );
            }
            KernelPoint::Syscall { name, is_return } => {
                return self.attach_syscalls(engine, handler, name.as_deref(), *is_return);
            }
            _ => {
                return absent("a trace has only the kernel's tracepoints and system calls".into());
            }
        };
        let classes = self.classes_named(|name| WildMatch::new(glob).matches(without_system(name)));
        if classes.is_empty() {
            return absent(format!("no event in the trace matches `{glob}`"));
        }
        for class in classes {
            let name = without_system(self.classes[class].1.name());
            let place = match wanted {
                KernelPoint::Switched => {
                    self.switched_place(class).map_err(|reason| point.span.says(reason))?
                }
                _ => self.first_place + class,
            };
            self.is_wanted[class] = true;
            engine.arm(
                handler,
                place,
                Names::new(format!("kernel.trace({name:?})"), name),
                &mut self.fields(class),
                None,
            )?;
        }
        Ok(())
    }

    fn switched_place(&mut self, class: usize) -> Result<usize, Unreadable> {
        let slot = |name: &str, wanted| {
            Ok::<_, Unreadable>(
                self.fields(class).capture(&Term::Variable(name.into()), Some(wanted))?.index,
            )
        };
        let tid = slot("next_tid", Type::Number).or_else(|_| slot("next_pid", Type::Number))?;
        let name = slot("next_comm", Type::Text)?;
        let place = self.first_place + self.classes.len() + class;
        self.switches.insert(class as u32, Switch { place, tid, name });
        Ok(place)
    }

    /// A call that was never made has no class, and that is no error.
    fn attach_syscalls(
        &mut self,
        engine: &mut Engine<'_>,
        handler: usize,
        asked: Option<&str>,
        is_return: bool,
    ) -> Result<(), Miss> {
        let only = asked.map(|name| syscall_named(name).map_or(name, |call| call.name));
        for class in self.classes_named(|name| {
            call_of(name, is_return).is_some_and(|own| only.is_none_or(|only| own == only))
        }) {
            let own = self.classes[class].1.name();
            let call = Syscall::known()
                .iter()
                .find(|call| Some(call.name) == call_of(own, is_return))
                .copied();
            let entries =
                self.classes_named(|name| is_return && name == own.replace("_exit_", "_entry_"));
            for &wanted in entries.iter().chain([&class]) {
                self.is_wanted[wanted] = true;
            }
            let at = |class| SyscallFields { fields: self.fields(class), call };
            let first = entries.first().copied().unwrap_or(class);
            let mut target = SyscallFields {
                fields: Fields {
                    entry: is_return.then(|| self.fields(first).into()),
                    ..self.fields(class)
                },
                call,
            };
            let stem = asked.map_or("syscall_any".into(), |name| format!("syscall.{name}"));
            let names = Names::new(
                stem + if is_return { ".return" } else { "" },
                asked.unwrap_or_default(),
            );
            let mut entry = at(first);
            // The classes of one call in several traces share their entries.
            let entry = is_return.then_some((first, &mut entry as _));
            if let Some(opener) =
                engine.arm(handler, self.first_place + class, names, &mut target, entry)?
            {
                for &class in &entries {
                    engine.arm_entry(&opener, self.first_place + class, &mut at(class))?;
                }
            }
        }
        Ok(())
    }
}
