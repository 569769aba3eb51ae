//! The executable. The Python package runs the same library.

/// Rust's runtime ignores SIGPIPE before `main`, and a command must inherit what ichno was given.
#[allow(unsafe_code)]
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = ichno_session::remember_sigpipe;

fn main() -> std::process::ExitCode {
    let own_path = std::env::current_exe().unwrap_or_else(|_| "ichno".into());
    ichno::run(std::env::args_os().collect(), vec![own_path.into()]).into()
}
