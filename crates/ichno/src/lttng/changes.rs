//! What `lttng`'s arguments change in a session.

use ichno_control::{Change, Channel, Domain, Error, EventRule, lttng};
use ichno_session::{KernelSources, Rule};

use super::arguments::{EnableChannel, EnableEvent, Events, Place, Track};

const USUAL_CHANNEL: &str = "channel0";

impl Place {
    pub fn is_kernel(&self) -> Result<bool, Error> {
        let has_domain = self.kernel || self.userspace;
        has_domain
            .then_some(self.kernel)
            .ok_or_else(|| Error::Other("name a domain, with -u or -k".into()))
    }

    pub fn channels(&self, names: &[String], is_enabled: bool) -> Result<Vec<Change>, Error> {
        let is_kernel = self.is_kernel()?;
        Ok(names
            .iter()
            .map(|name| Change::Channel(Channel { name: name.clone(), is_kernel, is_enabled }))
            .collect())
    }

    /// Every event tells its process and its thread, so only stacks are added.
    pub fn contexts(&self, kinds: &[String]) -> Result<Vec<Change>, Error> {
        let is_kernel = self.is_kernel()?;
        let change = |kind: &String| match &**kind {
            "vpid" | "vtid" | "procname" | "pid" | "tid" | "cpu_id" => None,
            "callstack-kernel" | "callstack-user" if is_kernel => {
                Some(Ok(Change::AddKernel(KernelSources {
                    stacks: vec!["*".into()],
                    ..KernelSources::default()
                })))
            }
            _ => Some(Err(Error::NoContext(kind.clone()))),
        };
        kinds.iter().filter_map(change).collect()
    }
}

impl EnableChannel {
    pub fn changes(&self) -> Result<Vec<Change>, Error> {
        let mut changes = self.place.channels(&self.names, true)?;
        changes.extend(
            self.subbuf_size.map(|bytes| Change::Buffers(bytes.saturating_mul(self.num_subbuf))),
        );
        let cpus = std::thread::available_parallelism().map_or(1, |count| count.get() as u64);
        let max_bytes =
            self.tracefile_size.saturating_mul(self.tracefile_count).saturating_mul(cpus);
        changes.extend((max_bytes > 0).then_some(Change::MaxBytes(max_bytes)));
        match &*self.blocking_timeout {
            "0" => {}
            "inf" => changes.push(Change::Block),
            _ => return Err(Error::Unsupported("a blocking timeout other than 0 or inf".into())),
        }
        Ok(changes)
    }
}

impl Events {
    fn domains(&self) -> Result<&'static [Domain], Error> {
        Ok(if !self.place.is_kernel()? {
            &[Domain::Programs]
        } else if self.syscall {
            &[Domain::Syscalls]
        } else if self.all && !self.tracepoint {
            &[Domain::Kernel, Domain::Syscalls]
        } else {
            &[Domain::Kernel]
        })
    }

    pub fn disabling(&self) -> Result<Vec<Change>, Error> {
        let globs =
            if self.all { vec![None] } else { self.names.iter().cloned().map(Some).collect() };
        let mut changes = Vec::new();
        for &domain in self.domains()? {
            changes.extend(globs.iter().map(|glob| Change::Disable {
                domain,
                glob: glob.clone(),
                channel: self.place.channel.clone(),
            }));
        }
        Ok(changes)
    }
}

impl EnableEvent {
    pub fn changes(&self) -> Result<Vec<Change>, Error> {
        let Events { names, all, place, .. } = &self.events;
        let filter = self.filter.as_deref().map(lttng::translate).transpose()?;
        let levels = self.loglevel_only.unwrap_or(0)
            ..=self.loglevel_only.or(self.loglevel).unwrap_or(u8::MAX);
        let channel = Some(place.channel.clone().unwrap_or_else(|| USUAL_CHANNEL.into()));
        let mut changes = Vec::new();
        for &domain in self.events.domains()? {
            for glob in names.iter().cloned().chain(all.then(|| "*".into())) {
                let rule = Rule { glob, exceptions: self.exclude.clone(), levels: levels.clone() };
                changes.push(Change::Enable(EventRule {
                    domain,
                    rule,
                    filter: filter.clone(),
                    channel: channel.clone(),
                    is_enabled: true,
                }));
            }
        }
        Ok(changes)
    }
}

impl Track {
    pub fn changes(&self, is_added: bool) -> Result<Vec<Change>, Error> {
        if self.all != self.pids.is_empty() {
            return Err(Error::Other("give either process ids or --all".into()));
        }
        let pids = (!self.all).then(|| self.pids.clone());
        Ok(vec![Change::Track { is_kernel: self.place.is_kernel()?, pids, is_added }])
    }
}
