//! `make bench`: times our collectives and the peers' in turn, checks their results, and reports.
//!
//! `run` starts this same program under each launcher as `measure`, so that one loop times everyone.

mod arena;
mod chart;
mod contenders;
mod measure;
mod programs;
mod report;
mod sections;
mod trials;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Run the given sections, or all of them
    Run { sections: Vec<sections::Section> },
    /// Be one rank of one contender
    Measure(measure::Options),
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Run { sections } => sections::run(&sections),
        Command::Measure(options) => measure::run(&options),
    }
}
