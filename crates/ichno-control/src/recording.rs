//! A session from its first start on: it answers between the rounds of its recording.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;

use ichno_session::trace::{Settings, Writer, Written};
use ichno_session::{
    KernelSources, Mode, Observer, Options, Remark, Session, Summary, Target, Tracepoints,
};

use crate::server::Call;
use crate::{Complaints, Error, Output, Plan, Reply, Request, State, Status, filter};

/// Puts the account of a recording into words.
pub type Describe = fn(&Plan, &Summary, &Written, &Complaints) -> Vec<String>;

/// A session tells its remarks when it is asked.
struct Silent;

impl Observer for Silent {
    fn remark(&mut self, _: &Remark) {}
    fn failed(&mut self, _: &ichno_session::Error) {}
}

struct Recording<'a> {
    status: &'a mut Status,
    describe: Describe,
    complaints: Complaints,
    /// Those that run now.
    kernel: KernelSources,
}

/// Answers `start`, and later calls until the recording ends. Returns the call that has asked for the session's end.
pub(crate) fn record(
    status: &mut Status,
    start: Call,
    calls: &Receiver<Call>,
    describe: Describe,
) -> Option<Call> {
    let mut recording = Recording {
        status,
        describe,
        complaints: Complaints::default(),
        kernel: KernelSources::default(),
    };
    let mut start = Some(start);
    let mut last = None;
    let outcome = recording.writer().and_then(|mut writer| {
        let options = options(&recording.status.plan);
        let summary =
            ichno_session::run_controlled(options, &mut writer, &mut Silent, &mut |session| {
                while let Some(call) = start.take().or_else(|| calls.try_recv().ok()) {
                    if matches!(call.request, Request::Destroy) {
                        last = Some(call);
                        return ControlFlow::Break(());
                    }
                    let outcome = recording.carry_out(&call.request, session);
                    call.answer(outcome);
                }
                ControlFlow::Continue(())
            })?;
        recording.account(&summary, &writer.written());
        Ok(summary)
    });
    match (outcome, start) {
        (Err(error), Some(start)) => start.answer(Err(error)),
        (outcome, _) => {
            status.state = State::Ended;
            status.failure = outcome.map_or_else(
                |error| Some(error.to_string()),
                |summary| Some(summary.failure?.to_string()),
            );
        }
    }
    last
}

fn options(plan: &Plan) -> Options {
    let selectors: Vec<_> = plan.targets.iter().flat_map(|text| text.parse()).collect();
    let tracepoints = Tracepoints {
        include: None,
        keep: plan.storage.keep.clone(),
        dumps_state: plan.storage.is_like_lttng,
        ..Tracepoints::default()
    };
    Options {
        tracepoints: Some(tracepoints),
        probes: plan.functions.clone().into(),
        mode: plan.storage.mode,
        buffer_bytes: plan.storage.buffer_bytes,
        budget: plan.budget,
        ..Options::new(if selectors.is_empty() {
            Target::Programs
        } else {
            Target::Running(selectors)
        })
    }
}

impl Recording<'_> {
    fn writer(&self) -> Result<Writer, Error> {
        let plan = &self.status.plan;
        let path = match plan.lttng_home {
            Some(_) => {
                format!("ust/uid/{}/{}-bit", rustix::process::geteuid().as_raw(), usize::BITS)
            }
            None => "ust".to_owned(),
        };
        Ok(Writer::create(Settings {
            session_path: Some(path.into()),
            has_kernel: !plan.kernel_sources().is_empty(),
            // The programs are told once whether their events need the CPU.
            filter: filter::of_rules(plan.active_rules(false), None)?,
            ..plan.storage.settings(plan.folder.clone(), true, &self.complaints)?
        })?)
    }

    fn account(&mut self, summary: &Summary, written: &Written) {
        self.status.kept = written.kept;
        self.status.lost = summary.lost.total().saturating_add(written.lost());
        self.status.lines = (self.describe)(&self.status.plan, summary, written, &self.complaints);
    }

    fn carry_out(
        &mut self,
        request: &Request,
        session: &mut Session<'_, Writer>,
    ) -> Result<Reply, Error> {
        let is_recording = self.status.state == State::Recording;
        let is_flight = self.status.plan.storage.mode == Mode::Overwrite;
        let mut folders = Vec::new();
        session.flush()?;
        match request {
            Request::Change(changes) => {
                self.switch(self.status.plan.changed(changes, true)?, is_recording, session)?
            }
            Request::Start if is_recording => return Err(Error::AlreadyStarted),
            Request::Stop if !is_recording => return Err(Error::AlreadyStopped),
            Request::Start | Request::Stop => {
                self.switch(self.status.plan.clone(), !is_recording, session)?
            }
            Request::Snapshot(output) => {
                folders = self.snapshot(output.as_ref(), session.sink())?
            }
            Request::Clear if is_flight => session.sink().clear(),
            Request::Clear => {
                return Err(Error::Unsupported("clearing a trace that has been written".into()));
            }
            Request::Rotate if is_flight => return Err(Error::NoRotation),
            Request::Rotate => folders.extend(session.sink().rotate()?),
            Request::Status | Request::Destroy => {}
        }
        self.account(&session.summary(), &session.sink().written());
        Ok(Reply { status: self.status.clone(), folders })
    }

    /// After an error, the session goes on as it was.
    fn switch(
        &mut self,
        plan: Plan,
        is_recording: bool,
        session: &mut Session<'_, Writer>,
    ) -> Result<(), Error> {
        if let Err(error) = self.steer(&plan, is_recording, session) {
            self.status.state = if self.status.state == State::Recording {
                State::Recording
            } else {
                State::Stopped
            };
            self.steer(&self.status.plan.clone(), self.status.state == State::Recording, session)?;
            return Err(error);
        }
        self.status.plan = plan;
        self.status.state = if is_recording { State::Recording } else { State::Stopped };
        Ok(())
    }

    fn steer(
        &mut self,
        plan: &Plan,
        is_recording: bool,
        session: &mut Session<'_, Writer>,
    ) -> Result<(), Error> {
        let kernel = if is_recording { plan.kernel_sources() } else { KernelSources::default() };
        if !kernel.is_empty() {
            session
                .sink()
                .add_kernel(filter::of_rules(plan.active_rules(true), plan.tracked[1].as_ref())?)?;
        }
        if kernel != self.kernel {
            self.kernel = KernelSources::default();
            session.set_kernel(kernel.clone())?;
            self.kernel = kernel;
        }
        // Until programs have seen the new rules, their events are judged by the old ones as well.
        let own = &self.status.plan;
        let both = own.active_rules(false).chain(plan.active_rules(false));
        session.sink().set_filter(filter::of_rules(both, plan.tracked[0].as_ref())?);
        let rules: Vec<_> = plan.active_rules(false).map(|known| known.rule.clone()).collect();
        session.set_rules(&rules, !is_recording)?;
        session.flush()?;
        session
            .sink()
            .set_filter(filter::of_rules(plan.active_rules(false), plan.tracked[0].as_ref())?);
        Ok(())
    }

    fn snapshot(
        &self,
        output: Option<&Output>,
        writer: &mut Writer,
    ) -> Result<Vec<PathBuf>, Error> {
        let plan = &self.status.plan;
        let usual = [Output { name: "snapshot".into(), folder: plan.folder.clone() }];
        let outputs = if plan.outputs.is_empty() { &usual[..] } else { &plan.outputs };
        let take = |Output { name, folder }: &Output| {
            Ok(writer.snapshot(Some(folder), name).ok_or(Error::NoSnapshots)??)
        };
        output.map_or(outputs, std::slice::from_ref).iter().map(take).collect()
    }
}
