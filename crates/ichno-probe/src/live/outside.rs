//! The script's `procfs` files, which are named pipes, and its standard input.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};

use ichno_script::Outside;
use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

pub struct Request {
    pub outside: Outside,
    pub text: Vec<u8>,
    /// It takes what a reader gets.
    pub reply: Option<Sender<Vec<u8>>>,
}

pub struct Requests {
    pub waiting: Receiver<Request>,
    /// It is there if the script has files.
    pub folder: Option<TempDir>,
}

impl Requests {
    pub fn serve<'a>(wanted: impl Iterator<Item = &'a Outside>) -> io::Result<Self> {
        let (sender, waiting) = channel();
        let mut folder = None;
        let mut reads_input = false;
        for outside in std::collections::BTreeSet::from_iter(wanted) {
            let (Outside::Read(name) | Outside::Write(name)) = outside else {
                reads_input = true;
                continue;
            };
            let folder: &TempDir = match &mut folder {
                Some(folder) => folder,
                none => none.insert(tempfile::Builder::new().prefix("ichno-procfs-").tempdir()?),
            };
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
            make_pipe(&path).map_err(|error| {
                io::Error::other(format!("`{name}` cannot be both read and written: {error}"))
            })?;
            let outside = outside.clone();
            let sender = sender.clone();
            std::thread::Builder::new()
                .spawn(move || while answer(&path, &outside, &sender).is_ok() {})?;
        }
        if reads_input {
            std::thread::Builder::new().spawn(move || read_input(&sender))?;
        }
        Ok(Self { waiting, folder })
    }
}

fn make_pipe(path: &Path) -> io::Result<()> {
    Ok(mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?)
}

/// Serves the next process that opens the file.
fn answer(path: &Path, outside: &Outside, sender: &Sender<Request>) -> io::Result<()> {
    let is_read = matches!(outside, Outside::Read(_));
    let mut file = File::options().read(!is_read).write(is_read).open(path)?;
    // The next one gets a new pipe, so that this one sees the end of its own.
    let next = PathBuf::from(format!("{}.next", path.display()));
    make_pipe(&next)?;
    std::fs::rename(next, path)?;
    let mut text = Vec::new();
    if !is_read {
        file.read_to_end(&mut text)?;
    }
    let (reply, replied) = channel();
    sender
        .send(Request { outside: outside.clone(), text, reply: is_read.then_some(reply) })
        .map_err(io::Error::other)?;
    // A reader may leave at any time.
    let _ = file.write_all(&replied.recv().unwrap_or_default());
    Ok(())
}

fn read_input(sender: &Sender<Request>) {
    for mut line in io::stdin().lock().split(b'\n').map_while(Result::ok) {
        line.push(b'\n');
        let characters = line.iter().map(|&byte| (Outside::Character, vec![byte]));
        for (outside, text) in characters.chain([(Outside::Line, line.clone())]) {
            let _ = sender.send(Request { outside, text, reply: None });
        }
    }
}
