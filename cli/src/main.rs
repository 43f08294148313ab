//! The `hrr` executable. The library beside this file has all of the command.

fn main() -> std::process::ExitCode {
    hrr::main()
}
