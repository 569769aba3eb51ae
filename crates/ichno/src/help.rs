//! How `--help` and the man pages group each subcommand's options, and the examples that they end with.

use clap::Command;

/// Each heading, with its options by their long names or else their letters. Options that are shared by
/// all subcommands that read have their headings where they are declared.
type Groups = &'static [(&'static str, &'static str)];

const BUFFERS: (&str, &str) = ("Buffers", "mode buffer-size");
const TRACE: (&str, &str) = ("The trace", "context like-lttng max-size keep ctf no-tsc");
const MEASURES: (&str, &str) = (
    "What to measure",
    "from to match across-threads fan-out period calls binary syscalls ros2 profile",
);
const GROUPING: (&str, &str) = ("Groups and causes", "by lookup why");
const REPORT: (&str, &str) =
    ("The report", "slowest details follow window json dot sort top fail-slower-than");

fn groups(name: &str) -> Groups {
    match name {
        "record" => &[
            ("The program", "attach budget for user no-lttng"),
            ("Tracepoints", "event exclude loglevel where"),
            ("Functions and marks", "function exclude-function mark arg depth min-time details"),
            ("The kernel's events", "sched syscalls kernel sample stacks all"),
            BUFFERS,
            TRACE,
        ],
        "create" => &[BUFFERS, TRACE],
        "probe" => &[
            ("The script", "script I G D skip-badvars suppress-handler-errors"),
            ("On a program", "command attach budget for user backend buffer-size mode output"),
            ("On a trace", "trace follow begin end cast"),
        ],
        "latency" | "diff" => &[MEASURES, GROUPING, REPORT],
        "profile" => &[
            ("Taking samples", "attach for sample output user"),
            ("The report", "off-cpu tree by json sort top"),
        ],
        "view" => &[("Slices to draw", "from to match binary")],
        "ros2" | "export" => &[REPORT],
        _ => &[],
    }
}

/// Each says what it does, and then gives the words after `ichno`.
fn examples(name: &str) -> &'static [(&'static str, &'static str)] {
    match name {
        "ichno" => &[
            ("Record a function's calls", "record -f 'parse_*' -o trace -- ./app"),
            ("Say how long they took", "latency --calls trace"),
            ("Look at them in the browser", "view trace"),
        ],
        "record" => &[
            ("A program's tracepoints, ichno's or LTTng's", "record -o trace -- ./app"),
            (
                "The calls of some functions, with an argument",
                "record -f 'parse_*' --arg size -o trace -- ./app",
            ),
            (
                "All that `latency --why` can use; it needs root",
                "record --sched --syscalls --sample -f handle -o trace -- ./server",
            ),
            ("Ten seconds of a running program", "record -x nginx --for 10s -o trace"),
        ],
        "session" => &[
            ("Make a session", "session create robot -o traces"),
            ("Choose its events", "session enable -e 'robot:*'"),
            ("Begin to record", "session start"),
            ("Finish the trace", "session destroy"),
        ],
        "create" => &[(
            "Keep only the time around slow cycles",
            "session create rare -o incidents --snapshot-slower-than 'robot:cycle=20ms'",
        )],
        "env" => &[
            ("Run a program that a recorder can attach to later", "env -- ./app"),
            ("The same, with patches that lie dormant until then", "env -f 'parse_*' -- ./app"),
        ],
        "probe" => &[
            (
                "Print what a function returns",
                "probe -e 'probe process.function(\"parse\").return { println($return) }' -- ./app",
            ),
            ("Run a script over a recorded trace", "probe --trace trace count.stp"),
            ("List the places that can be probed", "probe -L 'process(\"./app\").function(\"*\")'"),
        ],
        "print" => &[
            ("Every event", "print trace"),
            ("The requests that failed", "print -e app:reply --where 'status != 200' trace"),
            ("The calls that took more than 5 ms, nested", "print --tree --slower-than 5ms trace"),
        ],
        "info" => {
            &[("What a trace holds", "info trace"), ("The same, for a script", "info --json trace")]
        }
        "check" => &[("Find losses, damage and doubtful clocks", "check trace")],
        "latency" => &[
            ("How long each function and span took", "latency --calls trace"),
            ("What the slowest of them waited for", "latency --calls --why trace"),
            (
                "From each request to its reply, by path",
                "latency --from app:request --to app:reply --match id --by path trace",
            ),
        ],
        "diff" => &[
            ("Compare two recordings, or two folders of them", "diff before after"),
            (
                "Fail a build that has become slower",
                "diff --calls --fail-slower-than 10% before after",
            ),
        ],
        "ros2" => &[("Callbacks, messages and chains", "ros2 ~/.ros/tracing/demo")],
        "profile" => &[
            ("Where a command's CPU time goes", "profile -- ./app"),
            ("Where a recording's threads waited", "profile --off-cpu trace"),
        ],
        "sched" => &[("Who had the CPUs, and who waited for one", "sched trace")],
        "view" => &[
            ("Open the timeline", "view trace"),
            (
                "Draw a slice from each request to its reply",
                "view --from app:request --to app:reply trace",
            ),
        ],
        "export" => &[
            ("A table for each event name", "export --to parquet -o tables trace"),
            ("A file for Perfetto", "export --to perfetto -o trace.pftrace trace"),
        ],
        "sdk" => &[("Install them for this user", "sdk --prefix ~/.local")],
        "completions" => &[("The script for Bash", "completions bash")],
        "man" => &[("Install them for this user", "man --prefix ~/.local")],
        _ => &[],
    }
}

/// Gives a command and all its subcommands their headings and examples.
pub fn arranged(mut command: Command) -> Command {
    let name = command.get_name().to_owned();
    for &(heading, options) in groups(&name) {
        for option in options.split(' ') {
            // Changing an option also moves it to the end, so the headings come in the order above.
            if let Some(id) = id_of(&command, option) {
                command = command.mut_arg(id, |argument| argument.help_heading(heading));
            }
        }
    }
    let lines =
        examples(&name).iter().map(|(what, words)| format!("\n  # {what}\n  ichno {words}"));
    let lines = String::from_iter(lines);
    if !lines.is_empty() {
        command = command.after_help(format!("Examples:{lines}"));
    }
    command.mut_subcommands(arranged)
}

/// Of an option that has no heading yet.
fn id_of(command: &Command, option: &str) -> Option<clap::Id> {
    let mut open = command.get_arguments().filter(|argument| argument.get_help_heading().is_none());
    let found = open.find(|argument| match argument.get_long() {
        Some(long) => long == option,
        None => argument.get_short().is_some_and(|letter| option == letter.to_string()),
    });
    found.map(|argument| argument.get_id().clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_subcommand_has_examples_that_it_accepts() {
        let command = crate::command();
        for subcommand in command.get_subcommands() {
            let name = subcommand.get_name();
            assert!(subcommand.get_after_help().is_some(), "{name}");
            for (_, line) in [name, "ichno", "create"].into_iter().flat_map(examples) {
                let words = shlex::split(&format!("ichno {line}")).unwrap();
                command
                    .clone()
                    .try_get_matches_from(words)
                    .unwrap_or_else(|error| panic!("{line}: {error}"));
            }
        }
    }

    #[test]
    fn few_options_are_left_without_a_heading() {
        for subcommand in crate::command().get_subcommands() {
            let plain = subcommand.get_arguments().filter(|argument| {
                argument.get_help_heading().is_none()
                    && !argument.is_positional()
                    && !argument.is_hide_set()
            });
            assert!(plain.count() <= 6, "{}", subcommand.get_name());
        }
    }
}
