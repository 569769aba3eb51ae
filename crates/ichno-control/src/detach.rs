//! Starts ichno again as a process that outlives the shell, and hears its first word.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

/// Gives the new process `input`, and returns what it passes to [`answer`].
pub fn spawn(
    own_command: &[OsString],
    words: &[impl AsRef<OsStr>],
    input: &[u8],
) -> io::Result<Vec<u8>> {
    let mut command = Command::new(&own_command[0]);
    command.args(&own_command[1..]).args(words).stdin(Stdio::piped()).stdout(Stdio::piped());
    // What `ichno env` has preloaded is for the programs that are recorded.
    let mut child = command.env_remove("LD_PRELOAD").spawn()?;
    let mut answer = Vec::new();
    if let Some((mut stdin, mut stdout)) = child.stdin.take().zip(child.stdout.take()) {
        stdin.write_all(input)?;
        drop(stdin);
        stdout.read_to_end(&mut answer)?;
    }
    if answer.is_empty() {
        return Err(io::Error::other(format!("its process ended with {}", child.wait()?)));
    }
    Ok(answer)
}

/// Lets go of the terminal, and of the files that the caller had open. It must come before any file is opened.
#[allow(unsafe_code)]
pub fn begin() {
    let _ = rustix::process::setsid();
    let inherited = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers: Vec<i32> =
        inherited.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for number in numbers.into_iter().filter(|&number| number > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(number) };
    }
}

/// Lets [`spawn`] return. From then on, nobody hears this process, and it keeps no file system busy.
pub fn answer(bytes: &[u8]) -> io::Result<()> {
    io::stdout().write_all(bytes)?;
    io::stdout().flush()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    std::env::set_current_dir("/")
}
