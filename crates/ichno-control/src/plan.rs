//! What a named session records, and the changes that can be made to that.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ichno_ctf::model::EventRecordClass;
use ichno_session::{Budget, Functions, KernelSources, Mode, Rule};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::{Error, Storage, filter};

/// What an event without a level counts as.
const USUAL_LEVEL: u8 = 13;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub folder: PathBuf,
    pub storage: Storage,
    /// As `-x` takes them. With none, all the user's programs are recorded.
    pub targets: Vec<String>,
    pub budget: Option<Budget>,
    pub rules: Vec<EventRule>,
    pub functions: Functions,
    /// Besides what the rules take from the kernel.
    pub kernel: KernelSources,
    /// It is set if a stand-in for LTTng has made the session, which then has the things below.
    pub lttng_home: Option<PathBuf>,
    pub live_timer_us: u32,
    pub channels: Vec<Channel>,
    pub outputs: Vec<Output>,
    /// The only processes that are recorded in programs, and in the kernel.
    pub tracked: [Option<BTreeSet<u32>>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Domain {
    Programs,
    Kernel,
    Syscalls,
}

impl Domain {
    pub fn is_kernel(self) -> bool {
        self != Self::Programs
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventRule {
    pub domain: Domain,
    pub rule: Rule,
    /// An expression, as for `--where`.
    pub filter: Option<String>,
    pub channel: Option<String>,
    pub is_enabled: bool,
}

impl EventRule {
    pub fn new(domain: Domain, glob: String) -> Self {
        let rule = Rule { glob, exceptions: Vec::new(), levels: 0..=u8::MAX };
        Self { domain, rule, filter: None, channel: None, is_enabled: true }
    }

    pub(crate) fn matches(&self, class: &EventRecordClass) -> bool {
        let name = class.name();
        let call = ichno_model::syscall_of(name).map(|(call, _)| call);
        let name = match (self.domain, call) {
            (Domain::Syscalls, Some(call)) => call,
            (Domain::Syscalls, None) | (Domain::Kernel, Some(_)) => return false,
            _ => name,
        };
        let Rule { glob, exceptions, levels } = &self.rule;
        let fits = |glob: &String| WildMatch::new(glob).matches(name);
        fits(glob)
            && !exceptions.iter().any(fits)
            && levels.contains(&class.log_level.unwrap_or(USUAL_LEVEL))
    }
}

/// LTTng's group of rules. All of a session's channels share its buffers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Channel {
    pub name: String,
    pub is_kernel: bool,
    pub is_enabled: bool,
}

/// A place for snapshots.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub name: String,
    pub folder: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Enable(EventRule),
    /// Switches off the rules with this glob, or all of the domain. Only the channel's, if one is named.
    Disable {
        domain: Domain,
        glob: Option<String>,
        channel: Option<String>,
    },
    /// Leaves the events that match out of every rule of programs that there is now.
    Exclude(String),
    Probe(Functions),
    AddKernel(KernelSources),
    RemoveKernel(KernelSources),
    Channel(Channel),
    /// The buffers get at least this size.
    Buffers(u64),
    Block,
    MaxBytes(u64),
    AddOutput(Output),
    RemoveOutput(String),
    /// Without `pids`, it is about all processes.
    Track {
        is_kernel: bool,
        pids: Option<Vec<u32>>,
        is_added: bool,
    },
}

impl Plan {
    pub(crate) fn changed(&self, changes: &[Change], has_started: bool) -> Result<Self, Error> {
        let mut plan = self.clone();
        for change in changes.iter() {
            plan.apply(change.clone(), has_started)?;
        }
        Ok(plan)
    }

    fn apply(&mut self, change: Change, has_started: bool) -> Result<(), Error> {
        let early =
            |what: &str| if has_started { Err(Error::TooLate(what.into())) } else { Ok(()) };
        match change {
            Change::Enable(rule) => self.enable(rule)?,
            Change::Disable { domain, glob, channel } => self.disable(domain, glob, channel)?,
            Change::Exclude(glob) => {
                for known in self.rules.iter_mut().filter(|known| known.domain == Domain::Programs)
                {
                    if WildMatch::new(&glob).matches(&known.rule.glob) {
                        known.is_enabled = false;
                    } else if !known.rule.exceptions.contains(&glob) {
                        known.rule.exceptions.push(glob.clone());
                    }
                }
            }
            Change::Probe(Functions { include, exclude, marks, values, limits }) => {
                early("functions and marks")?;
                self.functions.include.extend(include);
                self.functions.exclude.extend(exclude);
                self.functions.marks.extend(marks);
                self.functions.values.extend(values);
                self.functions.limits.depth = limits.depth.or(self.functions.limits.depth);
                self.functions.limits.min_time = limits.min_time.or(self.functions.limits.min_time);
            }
            Change::AddKernel(KernelSources {
                sched,
                syscalls,
                events,
                stacks,
                sample_hz,
                is_machine_wide,
            }) => {
                self.kernel.sched |= sched;
                self.kernel.syscalls.extend(syscalls);
                self.kernel.events.extend(events);
                self.kernel.stacks.extend(stacks);
                self.kernel.sample_hz = sample_hz.or(self.kernel.sample_hz);
                self.kernel.is_machine_wide |= is_machine_wide;
            }
            Change::RemoveKernel(KernelSources {
                sched,
                syscalls,
                events,
                stacks,
                sample_hz,
                is_machine_wide,
            }) => {
                self.kernel.sched &= !sched;
                remove_globs(&mut self.kernel.syscalls, &syscalls)?;
                remove_globs(&mut self.kernel.events, &events)?;
                remove_globs(&mut self.kernel.stacks, &stacks)?;
                self.kernel.sample_hz = self.kernel.sample_hz.filter(|_| sample_hz.is_none());
                self.kernel.is_machine_wide &= !is_machine_wide;
            }
            Change::Channel(channel) => match self.channel(&channel.name, channel.is_kernel) {
                Some(index) => self.channels[index] = channel,
                None if channel.is_enabled => self.channels.push(channel),
                None => return Err(Error::NoChannel(channel.name)),
            },
            Change::Buffers(bytes) if bytes > self.buffer_bytes() => {
                early("the size of the buffers")?;
                self.storage.buffer_bytes = Some(bytes);
            }
            Change::Buffers(_) => {}
            Change::Block if self.storage.mode == Mode::Overwrite => {
                return Err(Error::Unsupported("a blocking channel in a snapshot session".into()));
            }
            Change::Block => {
                early("blocking")?;
                self.storage.mode = Mode::Block;
            }
            Change::MaxBytes(bytes) => {
                early("the size of the trace")?;
                self.storage.max_bytes =
                    Some(bytes.saturating_add(self.storage.max_bytes.unwrap_or(0)));
            }
            Change::AddOutput(_) if self.storage.mode != Mode::Overwrite => {
                return Err(Error::NoSnapshots);
            }
            Change::AddOutput(output) => self.outputs.push(output),
            Change::RemoveOutput(name) => {
                let index = self.outputs.iter().position(|output| output.name == name);
                self.outputs.remove(
                    index.ok_or_else(|| Error::Other(format!("there is no output `{name}`")))?,
                );
            }
            Change::Track { is_kernel, pids, is_added } => {
                let tracked = &mut self.tracked[usize::from(is_kernel)];
                match (pids, tracked.as_mut()) {
                    (None, _) => *tracked = (!is_added).then(BTreeSet::new),
                    (Some(pids), _) if is_added => tracked.get_or_insert_default().extend(pids),
                    (Some(pids), Some(tracked)) => tracked.retain(|pid| !pids.contains(pid)),
                    (Some(_), None) => {
                        return Err(Error::Other(
                            "all processes are tracked\n  untrack --all first, and then track some"
                                .into(),
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    fn buffer_bytes(&self) -> u64 {
        match self.storage.mode {
            Mode::Overwrite => self.storage.flight_bytes(),
            mode => self.storage.buffer_bytes.unwrap_or(mode.usual_buffer_bytes()),
        }
    }

    fn channel(&self, name: &str, is_kernel: bool) -> Option<usize> {
        self.channels.iter().position(|known| known.name == name && known.is_kernel == is_kernel)
    }

    fn enable(&mut self, rule: EventRule) -> Result<(), Error> {
        rule.filter.as_deref().map(filter::compile).transpose()?;
        let is_kernel = rule.domain.is_kernel();
        if let Some(missing) = ichno_session::missing_privilege().filter(|_| is_kernel) {
            return Err(Error::Privilege(missing.to_string()));
        }
        if let Some(name) =
            rule.channel.clone().filter(|name| self.channel(name, is_kernel).is_none())
        {
            self.channels.push(Channel { name, is_kernel, is_enabled: true });
        }
        let is_same =
            |known: &&mut EventRule| EventRule { is_enabled: true, ..(*known).clone() } == rule;
        match self.rules.iter_mut().find(is_same) {
            Some(known) if known.is_enabled && self.lttng_home.is_some() => {
                return Err(Error::AlreadyEnabled(rule.rule.glob));
            }
            Some(known) => known.is_enabled = true,
            None => self.rules.push(rule),
        }
        Ok(())
    }

    fn disable(
        &mut self,
        domain: Domain,
        glob: Option<String>,
        channel: Option<String>,
    ) -> Result<(), Error> {
        let mut is_found = false;
        for known in &mut self.rules {
            if known.domain == domain
                && (channel.is_none() || known.channel == channel)
                && glob.as_ref().is_none_or(|glob| *glob == known.rule.glob)
            {
                known.is_enabled = false;
                is_found = true;
            }
        }
        glob.filter(|_| !is_found).map_or(Ok(()), |glob| Err(Error::NotEnabled(glob)))
    }

    /// Those of the kernel, or those of programs.
    pub(crate) fn active_rules(&self, is_kernel: bool) -> impl Iterator<Item = &EventRule> {
        let is_open = move |name: &String| {
            self.channel(name, is_kernel).is_some_and(|index| self.channels[index].is_enabled)
        };
        self.rules.iter().filter(move |rule| {
            rule.is_enabled
                && rule.domain.is_kernel() == is_kernel
                && rule.channel.as_ref().is_none_or(is_open)
        })
    }

    pub(crate) fn kernel_sources(&self) -> KernelSources {
        let mut sources = self.kernel.clone();
        for EventRule { domain, rule, .. } in self.active_rules(true) {
            let globs = if *domain == Domain::Syscalls {
                &mut sources.syscalls
            } else {
                &mut sources.events
            };
            globs.push(rule.glob.clone());
            // LTTng's kernel domain is the whole machine.
            sources.is_machine_wide = true;
        }
        // A stack belongs to an event.
        let has_events = !KernelSources { stacks: Vec::new(), ..sources.clone() }.is_empty();
        if has_events { sources } else { KernelSources::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.functions.is_empty() && self.kernel.is_empty()
    }
}

fn remove_globs(known: &mut Vec<String>, globs: &[String]) -> Result<(), Error> {
    for glob in globs {
        let count = known.len();
        known.retain(|known| !WildMatch::new(glob).matches(known));
        if known.len() == count {
            return Err(Error::NotEnabled(glob.clone()));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enabled(plan: &Plan) -> Vec<(&str, Vec<String>)> {
        plan.active_rules(false)
            .map(|known| (&*known.rule.glob, known.rule.exceptions.clone()))
            .collect()
    }

    #[test]
    fn an_exclusion_ends_the_rules_that_it_covers_and_narrows_the_others() {
        let mut plan = Plan::default();
        for glob in ["app:*", "db:query"] {
            plan.apply(Change::Enable(EventRule::new(Domain::Programs, glob.into())), true)
                .unwrap();
        }
        plan.apply(Change::Exclude("db:*".into()), true).unwrap();
        assert_eq!(enabled(&plan), [("app:*", vec!["db:*".to_owned()])]);
    }

    #[test]
    fn a_disabled_channel_silences_its_rules() {
        let mut plan = Plan::default();
        let rule =
            EventRule { channel: Some("c".into()), ..EventRule::new(Domain::Programs, "a".into()) };
        plan.apply(Change::Enable(rule), false).unwrap();
        assert_eq!(enabled(&plan).len(), 1);
        let channel = Channel { name: "c".into(), is_kernel: false, is_enabled: false };
        plan.apply(Change::Channel(channel), false).unwrap();
        assert_eq!(enabled(&plan), []);
    }
}
