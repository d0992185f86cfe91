//! The `lssflow` command.

mod cli;

use std::process::ExitCode;

use clap::Parser;
use lssflow::engine::BadInput;

fn main() -> ExitCode {
    match cli::Command::parse().execute() {
        Ok(code) => code,
        // The reader of our output, such as `head`, has seen enough.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
        }
    }
}
