//! The events that ROS 2 writes while it runs, as a few words each.

use ichno_ctf::model::{ClockScale, Scope};
use ichno_stream::{Correction, Decoded, Place, Reader};

use crate::circumstances::number;
use crate::meaning::{Meaning, Process};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Other,
    /// `rclcpp` begins to publish.
    PublishBegins,
    Publish,
    /// To the subscriptions in the same process, from Iron on.
    IntraPublish,
    /// From Jazzy on, it has the publisher and the message's timestamp.
    RmwPublish,
    /// Only an instrumented DDS writes it. It has the timestamp that Humble's events lack.
    Write,
    Take,
    Enqueue,
    Dequeue,
    CallbackStart,
    CallbackEnd,
    Choose,
    Wait,
    Execute,
}

/// Each event with its handle, and then its timestamp or its index in a queue.
const EVENTS: [(&str, Kind, [&str; 2]); 13] = [
    ("ros2:rclcpp_publish", Kind::PublishBegins, ["", ""]),
    ("ros2:rcl_publish", Kind::Publish, ["publisher_handle", ""]),
    ("ros2:rclcpp_intra_publish", Kind::IntraPublish, ["publisher_handle", ""]),
    ("ros2:rmw_publish", Kind::RmwPublish, ["rmw_publisher_handle", "timestamp"]),
    ("dds:write", Kind::Write, ["", "timestamp"]),
    ("ros2:rmw_take", Kind::Take, ["rmw_subscription_handle", "source_timestamp"]),
    ("ros2:rclcpp_ring_buffer_enqueue", Kind::Enqueue, ["buffer", "index"]),
    ("ros2:rclcpp_ring_buffer_dequeue", Kind::Dequeue, ["buffer", "index"]),
    ("ros2:callback_start", Kind::CallbackStart, ["callback", "is_intra_process"]),
    ("ros2:callback_end", Kind::CallbackEnd, ["callback", ""]),
    ("ros2:rclcpp_executor_get_next_ready", Kind::Choose, ["", ""]),
    ("ros2:rclcpp_executor_wait_for_work", Kind::Wait, ["", ""]),
    ("ros2:rclcpp_executor_execute", Kind::Execute, ["", ""]),
];

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub(crate) kind: Kind,
    pub(crate) process: Process,
    /// Both are 0 where the event lacks them.
    pub(crate) handle: u64,
    pub(crate) value: u64,
    /// Its time by its own host's clock, which also stamps the messages.
    pub(crate) own_time: i64,
}

impl Event {
    pub(crate) fn is_take(&self) -> bool {
        self.kind == Kind::Take
    }
}

#[derive(Clone, Copy)]
struct Layout {
    kind: Kind,
    fields: [Option<Place>; 2],
    taken: Option<Place>,
}

pub struct Classes<'a> {
    meanings: &'a [Meaning],
    /// By class number.
    layouts: Vec<Layout>,
    /// By stream. It is `None` where the reader's times are the host's own.
    own_clocks: Vec<Option<ClockScale>>,
}

impl<'a> Classes<'a> {
    pub fn new(reader: &Reader, meanings: &'a [Meaning]) -> Self {
        let layouts = reader.catalog().classes().map(|(trace, class)| {
            let known = EVENTS.iter().find(|event| event.0 == class.name());
            let (kind, names) = known.map_or((Kind::Other, ["", ""]), |event| (event.1, event.2));
            let place = |name| Some(Place::find(trace, class, name)?.0);
            Layout { kind, fields: names.map(place), taken: place("taken") }
        });
        let own_clocks = reader.catalog().streams.iter().map(|stream| {
            let is_corrected = reader.correction(&stream.trace) != Correction::default();
            stream.trace.scale(stream.class, Correction::default()).filter(|_| is_corrected)
        });
        Self { meanings, layouts: layouts.collect(), own_clocks: own_clocks.collect() }
    }

    pub fn wants(&self, class: usize) -> bool {
        self.layouts[class].kind != Kind::Other
    }

    /// The field that has the timestamp of the message that its events send.
    pub(crate) fn sent_stamp(&self, class: usize) -> Option<Place> {
        let Layout { kind, fields: [_, stamp], .. } = self.layouts[class];
        stamp.filter(|_| matches!(kind, Kind::RmwPublish | Kind::Write))
    }

    pub(crate) fn taken_stamp(&self, class: usize) -> Option<Place> {
        let Layout { kind, fields: [_, stamp], .. } = self.layouts[class];
        stamp.filter(|_| kind == Kind::Take)
    }

    /// Whether takes are recorded at all.
    pub fn has_takes(&self) -> bool {
        self.layouts.iter().any(|layout| matches!(layout.kind, Kind::Take | Kind::Dequeue))
    }

    pub fn depth(&self, class: usize) -> Scope {
        let Layout { fields, taken, .. } = self.layouts[class];
        Place::depth(fields.into_iter().chain([taken]).flatten())
    }

    #[inline]
    pub fn take(&self, event: &Decoded<'_>) -> Event {
        let class = event.class_number();
        let Layout { kind, fields, taken } = self.layouts[class];
        let [handle, value] = fields.map(|place| number(event, place).unwrap_or(0));
        let clock = self.own_clocks[event.chunk.stream.rank].as_ref();
        Event {
            kind: if number(event, taken) == Some(0) { Kind::Other } else { kind },
            process: self.meanings[class].process(event),
            handle,
            value,
            own_time: clock
                .and_then(|clock| clock.to_ns(event.entry.cycles))
                .unwrap_or(event.entry.time),
        }
    }
}
