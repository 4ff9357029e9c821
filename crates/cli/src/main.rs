//! The `millrace` command.

mod bench;
mod client;
mod doctor;
mod dup;
mod grid;
mod load;
mod password;
mod process;
mod replica;
mod salvage;
mod scan;
mod serve;
mod sql;
mod status;
mod user;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
/// How often freed memory goes back to the system. At mimalloc's own second, a node under load
/// spends a tenth of its time on getting it again.
const PURGE_DELAY_MS: std::ffi::c_long = 10_000;

/// Takes many small writes, makes each durable, and publishes them as Delta Lake tables.
#[derive(Parser)]
#[command(name = "millrace", version)]
enum Command {
    /// Runs a node until SIGTERM or Ctrl-C
    Serve(serve::Arguments),
    /// Runs a coordinator, which several nodes join to form a cluster
    Coordinator(serve::CoordinatorArguments),
    /// Runs statements such as CREATE, ALTER, DROP, DELETE, OPTIMIZE and SHOW
    Sql(sql::Arguments),
    /// Loads CSV, TSV, JSON, JSON Lines, Parquet or Arrow files into a table
    Load(load::Arguments),
    /// Prints rows of a table
    Scan(scan::Arguments),
    /// Copies MySQL or MariaDB databases and follows their changes
    Replica(replica::Arguments),
    /// Keeps a table at another site up to date
    Dup(dup::Arguments),
    /// Shows a node's cluster, shards, labels and tables
    Status(status::Arguments),
    /// Measures a node's throughput and latency
    Bench(bench::Arguments),
    /// Edits the file of a node's users
    User(user::Arguments),
    /// Checks that this machine can run a node, and says what to change if not
    Doctor(serve::Home),
    /// Gives up what is damaged in a stopped node's log, so that it can start
    Salvage(serve::Home),
    /// Prints the completions for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
    let outcome = match Command::parse() {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Coordinator(arguments) => serve::run_coordinator(arguments),
        Command::Sql(arguments) => sql::run(arguments),
        Command::Load(arguments) => load::run(&arguments),
        Command::Scan(arguments) => scan::run(&arguments),
        Command::Replica(arguments) => replica::run(arguments),
        Command::Dup(arguments) => dup::run(arguments),
        Command::Status(arguments) => status::run(&arguments),
        Command::Bench(arguments) => bench::run(&arguments),
        Command::User(arguments) => user::run(arguments),
        Command::Doctor(home) => doctor::run(&home),
        Command::Salvage(home) => salvage::run(&home),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "millrace", &mut script);
            grid::say(String::from_utf8_lossy(&script))
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<grid::OutputClosed>() => ExitCode::SUCCESS,
        Err(error) if error.is::<process::Logged>() => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
