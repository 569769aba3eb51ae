//! ROS 2's messages as traffic between hosts. A take has the time at which its sender stamped the message.

use std::ops::ControlFlow;

use ichno_stream::{Decoded, Reader};

use super::messages::Traffic;
use crate::error::Error;
use crate::gather::gather;
use crate::meaning::Process;
use crate::ros2::{Classes, Graph};
use crate::survey::Survey;

/// For traces whose publishing events lack that stamp, as Humble's do. Only the topics that one host
/// alone publishes then tell the sender.
pub(super) fn add_takes(reader: &Reader, traffic: &mut Traffic) -> Result<(), Error> {
    let survey = Survey::new(reader)?;
    let classes = Classes::new(reader, &survey.meanings);
    if (0..survey.meanings.len()).any(|class| classes.sent_stamp(class).is_some()) {
        return Ok(());
    }
    let Some(graph) = Graph::read(reader, &survey.meanings) else { return Ok(()) };
    let host_of = |process: Process| survey.entities.run(process.run).host;
    let sources = graph.sole_sources(host_of);
    let take = |decoded: &Decoded<'_>| {
        let event = classes.take(decoded);
        let time = decoded.entry.time;
        let source = sources[graph.topic_taken(event.process, event.handle, time)? as usize]?;
        let trace = &reader.catalog().traces[survey.entities.run(source.run).traces[0]];
        let sent =
            i64::try_from(i128::from(event.value) + reader.correction(trace).offset_ns).ok()?;
        let hosts = (host_of(source), host_of(event.process));
        (event.is_take() && event.value != 0 && hosts.0 != hosts.1).then_some((hosts, (sent, time)))
    };
    let _ = gather(
        reader,
        |class| classes.taken_stamp(class).is_some(),
        take,
        |(hosts, times)| {
            traffic.entry(hosts).or_default().add(times);
            ControlFlow::Continue(())
        },
    );
    Ok(())
}
