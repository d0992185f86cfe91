//! The `lssflow` command.

mod allocator;

fn main() -> std::process::ExitCode {
    lssflow::cli::main(lssflow::stages::registry())
}
