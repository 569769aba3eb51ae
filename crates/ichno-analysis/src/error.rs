//! Why a question has no answer.

use ichno_stream::Nearest;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Model(#[from] ichno_model::Error),
    #[error("the events have no field `{name}`{nearest}")]
    NoField { name: String, nearest: Nearest },
    #[error("no event has an integer field `{name}`{nearest}")]
    NoIntegerField { name: String, nearest: Nearest },
    #[error(
        "there are more groups than the limit of {limit}\n  group by a field with fewer values"
    )]
    TooManyGroups { limit: usize },
    #[error(
        "the trace has no `sched_switch` events\n  record with `ichno record --sched`, \
         `lttng enable-event --kernel 'sched_*'` or `perf sched record`; for firmware, name the \
         switches with --mapping"
    )]
    NoSwitches,
    #[error(
        "the trace has no samples\n  record with `ichno record --sample`, or run `ichno profile -- COMMAND`"
    )]
    NoSamples,
    #[error(
        "the trace has no events of ROS 2\n  record with `ros2 trace`, or with `ichno record -- ros2 launch ...`"
    )]
    NoRos2,
}
