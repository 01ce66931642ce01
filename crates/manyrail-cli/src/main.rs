//! The `manyrail` command.

mod bench;
mod doctor;
mod figures;
mod inputs;
mod output;
mod plan;
mod run;
mod topo;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Makes a node's several network ports one fast, reliable endpoint.
#[derive(Parser)]
#[command(name = "manyrail", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the sockets, the ports, and which ports are one wire
    Topo(topo::Args),
    /// Show which rails a process would open, and why
    Plan(plan::Args),
    /// Find what is wrong or wasteful on this node, and the cure
    Doctor(doctor::Args),
    /// Measure latency, throughput and each rail's share, checking every byte
    Bench(bench::Args),
    /// Run an MPI launcher, or any libfabric program, on manyrail
    Run(run::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Topo(args) => topo::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Run(args) => run::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("manyrail: {error:#}");
        ExitCode::FAILURE
    })
}
