//! Writes each target's first inputs under the folder that is named.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = PathBuf::from(env::args_os().nth(1).expect("usage: seeds FOLDER"));
    for (name, seeds) in ichno_fuzz::seeds() {
        fs::create_dir_all(root.join(name))?;
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(root.join(name).join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}
