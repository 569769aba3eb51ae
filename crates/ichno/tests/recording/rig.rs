//! Builds programs, records them, and checks the books.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use ichno_reader::{Event, Item, LossKind, Reader, Value};
use tempfile::TempDir;

pub const ICHNO: &str = env!("CARGO_BIN_EXE_ichno");

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", text(&output.stderr));
    text(&output.stdout)
}

/// Where the SDK and the test programs are.
pub static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("recording");
    succeed(Command::new(ICHNO).arg("sdk").arg("--prefix").arg(&folder));
    folder
});

/// A compiler's command line, with the flags that pkg-config gives.
pub fn compile(compiler: &str, source: &Path, name: &str) -> Command {
    let mut flags = Command::new("pkg-config");
    flags.args(["--cflags", "--libs", "ichno"]).env("PKG_CONFIG_PATH", BUILT.join("lib/pkgconfig"));
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("{compiler} -O2 \"$0\" -o \"$1\" {}", succeed(&mut flags)));
    command.arg(source).arg(BUILT.join(name));
    command
}

pub fn build(compiler: &str, source: &Path, name: &str) -> PathBuf {
    succeed(&mut compile(compiler, source, name));
    BUILT.join(name)
}

pub static SCENARIOS: LazyLock<PathBuf> = LazyLock::new(|| {
    build(
        "cc -Wall -Wextra -Werror -pthread",
        &source("tests/recording/programs/scenarios.c"),
        "scenarios",
    )
});

pub fn rust_example(name: &str) -> PathBuf {
    let arguments =
        ["build", "--workspace", "--all-features", "--message-format=json", "--example", name];
    let messages = succeed(Command::new(env!("CARGO")).args(arguments));
    let messages =
        messages.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    messages
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .next_back()
        .unwrap()
}

pub struct Rig(TempDir);

impl Rig {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, options: &str, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(ICHNO);
        command
            .args(["record", "-o", "trace"])
            .args(options.split_whitespace())
            .arg("--")
            .arg(program);
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command
    }

    pub fn record(options: &str, program: impl AsRef<OsStr>, arguments: &str) -> (Self, Output) {
        let rig = Self::new();
        let output = rig.command(options, program, arguments).output().unwrap();
        (rig, output)
    }

    #[track_caller]
    pub fn scenario(options: &str, arguments: &str) -> (Self, Output) {
        let (rig, output) = Self::record(options, &*SCENARIOS, arguments);
        assert!(output.status.success(), "{}: {}", output.status, text(&output.stderr));
        (rig, output)
    }

    pub fn reader(&self) -> Reader {
        Reader::open([self.path("trace")]).unwrap()
    }

    /// The events of a trace that holds nothing else.
    pub fn events(&self) -> Vec<Event> {
        let event = |item| if let Item::Event(event) = item { event } else { panic!("{item:?}") };
        self.reader().items().map(event).collect()
    }

    pub fn print(&self) -> String {
        succeed(Command::new(ICHNO).arg("print").arg(self.path("trace")))
    }

    pub fn info(&self) -> serde_json::Value {
        serde_json::from_str(&succeed(
            Command::new(ICHNO).args(["info", "--json"]).arg(self.path("trace")),
        ))
        .unwrap()
    }

    /// Checks that Babeltrace prints the same, and complains of nothing but the losses.
    pub fn check_with_babeltrace(&self) {
        let [ours, theirs] = [&[ICHNO, "print"][..], &["babeltrace2"]].map(|words| {
            Command::new(words[0]).args(&words[1..]).arg(self.path("trace")).output().unwrap()
        });
        assert!(theirs.status.success(), "{}", text(&theirs.stderr));
        assert!(ours.stdout == theirs.stdout);
        let sorted = |output: &Output| {
            let mut lines: Vec<_> =
                text(&output.stderr).replace("(UUID", "(UID").lines().map(str::to_owned).collect();
            lines.sort();
            lines
        };
        assert_eq!(sorted(&ours), sorted(&theirs));
    }

    /// Each thread's `seq` values, after checking that each loss between two events of a thread is
    /// exactly their difference, and has their times. Also returns the total lost.
    pub fn audit(&self) -> (BTreeMap<u64, Vec<u64>>, u64) {
        let mut threads = BTreeMap::<u64, Vec<u64>>::new();
        let mut lost = 0;
        let mut last = HashMap::new();
        let mut pending = HashMap::new();
        for item in self.reader().items() {
            match item {
                Item::Loss(loss) if loss.kind() == LossKind::DiscardedEvents => {
                    lost += loss.count();
                    pending.insert(
                        loss.stream_path().to_owned(),
                        (loss.count(), loss.begin_ns(), loss.end_ns()),
                    );
                }
                Item::Loss(loss) => assert_eq!(loss.kind(), LossKind::LostPackets),
                Item::Event(event) if event.get("seq").is_some() => {
                    let (tid, seq, time) =
                        (number(&event, "vtid"), number(&event, "seq"), event.time_ns());
                    let loss = pending.remove(event.stream_path());
                    if let Some((previous, previous_time)) = last.insert(tid, (seq, time)) {
                        assert_eq!(
                            loss,
                            (seq != previous + 1).then(|| (
                                seq - previous - 1,
                                previous_time,
                                time
                            ))
                        );
                    }
                    threads.entry(tid).or_default().push(seq);
                }
                Item::Event(_) => {}
                other => panic!("{other:?}"),
            }
        }
        (threads, lost)
    }

    /// Checks that the trace and the summary both account for `attempted` events; returns those lost.
    #[track_caller]
    pub fn assert_accounts_for(&self, attempted: u64, output: &Output) -> u64 {
        let (threads, lost) = self.audit();
        let kept = threads.values().map(Vec::len).sum::<usize>() as u64;
        assert_eq!(kept + lost, attempted, "{}", text(&output.stderr));
        assert_eq!([&self.info()["events"], &self.info()["lost_events"]], [kept, lost]);
        let summary = text(&output.stderr).replace(',', "").replace("event kept", "events kept");
        assert!(summary.contains(&format!("ichno: {kept} events kept {lost} lost")), "{summary}");
        lost
    }
}

pub fn number(event: &Event, name: &str) -> u64 {
    let Some(Value::Integer(number)) = event.get(name) else { panic!("no {name} in {event:?}") };
    number as u64
}

#[track_caller]
pub fn assert_says(output: &Output, status: i32, message: &str) {
    let stderr = text(&output.stderr);
    assert!(
        output.status.code() == Some(status) && stderr.contains(message),
        "{}: {stderr}",
        output.status
    );
}
