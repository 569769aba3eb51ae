//! The executable. The Python package runs the same library.

fn main() -> std::process::ExitCode {
    ichno::run(std::env::args_os().collect()).into()
}
