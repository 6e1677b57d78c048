//! `make bench`: times our collectives and the peers' in turn, checks their results, and reports.
//!
//! `run` starts this same program under each launcher as `measure`, so that one loop times everyone.

mod arena;
mod chart;
mod contenders;
mod counts;
mod hosts;
mod limits;
mod measure;
mod overlap;
mod pages;
mod programs;
mod report;
mod sections;
mod shares;
mod trials;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Run the given sections, or all of them
    Run {
        sections: Vec<sections::Section>,
        /// Redraw docs/all_reduce.svg
        #[arg(long)]
        plot: bool,
    },
    /// Be one rank of one contender
    Measure(measure::Options),
    /// Be all ranks of a job on simulated hosts
    Count(counts::Options),
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Run { sections, plot } => sections::run(&sections, plot),
        Command::Measure(options) => measure::run(&options),
        Command::Count(options) => counts::run(&options),
    }
}
