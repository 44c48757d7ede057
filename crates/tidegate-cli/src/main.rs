//! The `tidegate` binary.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    tidegate_cli::run()
}
