//! `--where`: lends the script language's expressions to the trace's writer.

use ichno_ctf::model::EventRecordClass;
use ichno_script::filter::{Live, LiveEvent};
use ichno_session::trace::{Candidate, Filter};

use crate::report::Failure;

struct Expression(Live);

pub fn compile(text: &str) -> Result<Box<dyn Filter>, Failure> {
    Ok(Box::new(Expression(Live::new(text)?)))
}

impl Filter for Expression {
    fn add_class(&mut self, number: usize, class: &EventRecordClass) {
        self.0.add_class(number, class);
    }

    fn test(
        &self,
        number: usize,
        &Candidate { payload, time_ns, thread, cpu }: &Candidate<'_>,
    ) -> Option<bool> {
        self.0.test(
            number,
            &LiveEvent {
                payload,
                time_ns,
                pid: thread.pid,
                tid: thread.tid,
                name: &thread.name,
                cpu,
            },
        )
    }

    fn uses_cpu(&self) -> bool {
        self.0.uses_cpu()
    }

    fn complaint(&self) -> Option<String> {
        self.0.complaint()
    }
}
