//! What `make bench` compares.

use crate::{
    chart, counts, hosts,
    measure::Case,
    overlap, programs, report, shares,
    trials::{Entrant::*, Setting},
};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use collectives::Scalar;
use iree_collectives_tests::sandbox::{Sandbox, installed, repository};
use manifest::Kind;
use std::{path::PathBuf, time::Duration};

#[derive(Clone, Copy, ValueEnum)]
pub enum Section {
    Models,
    Loops,
    Ops,
    Scaling,
    Workers,
    Backend,
    Shares,
    AllReduce,
    Collectives,
    Types,
    Calls,
    Programs,
    Crowded,
    Hosts,
    Shaped,
    Overlap,
    Counts,
}

/// Sizes from `2^first` to `2^last`, each `2^step` times the one before.
fn cases(kinds: &[Kind], scalars: &[Scalar], (first, last, step): (u32, u32, usize)) -> Vec<Case> {
    let of = |kind, scalar| (first..=last).step_by(step).map(move |power| Case { kind, scalar, bytes: 1 << power });
    kinds.iter().flat_map(|kind| scalars.iter().flat_map(move |scalar| of(*kind, *scalar))).collect()
}

fn f32_sums(powers: (u32, u32, usize)) -> Vec<Case> {
    cases(&[Kind::AllReduce], &[Scalar::F32], powers)
}

pub fn run(sections: &[Section], plots: bool) -> Result<()> {
    println!(
        "A time is the median call's, on its slowest rank, in the fastest round.\nalgbw and busbw are in GB/s, as nccl-tests defines them."
    );
    for section in if sections.is_empty() { Section::value_variants() } else { sections } {
        let mut sandbox = Sandbox::default();
        sandbox.limit = Duration::from_secs(600);
        run_section(*section, &sandbox, plots)?;
    }
    Ok(())
}

/// `make bench` names a Python that has the newest JAX, where there can be one.
fn python() -> PathBuf {
    std::env::var_os("BENCH_PYTHON").map_or_else(|| installed("python"), Into::into)
}

fn run_script(path: &str, sandbox: &Sandbox) -> Result<()> {
    ensure!(sandbox.command(python()).arg(repository().join(path)).status()?.success(), "{path} failed");
    Ok(())
}

fn run_section(section: Section, sandbox: &Sandbox, plots: bool) -> Result<()> {
    let pair = Setting { sandbox, ranks: 2, hosts: None };
    match section {
        Section::Models => run_script("bench/whole_models.py", sandbox)?,
        Section::Loops => run_script("bench/small_steps.py", sandbox)?,
        Section::Ops => run_script("bench/ops.py", sandbox)?,
        Section::Scaling => run_script("bench/scaling.py", sandbox)?,
        Section::Workers => run_script("bench/workers.py", sandbox)?,
        Section::Backend => run_script("bench/backend.py", sandbox)?,
        Section::Shares => shares::run(sandbox)?,
        Section::AllReduce => {
            let times = pair.compare(&[Ours, OpenMpi, Mpich, Floor], f32_sums((4, 26, 2)))?;
            report::print("All-reduce, 2 ranks", &times);
            if plots {
                chart::draw(&times, &repository().join("docs/all_reduce.svg"))?;
            }
        }
        Section::Collectives => {
            let kinds = [Kind::AllGather, Kind::ReduceScatter, Kind::AllToAll, Kind::SendRecv];
            report::print(
                "The other collectives, 2 ranks",
                &pair.compare(&[Ours, OpenMpi, Mpich], cases(&kinds, &[Scalar::F32], (4, 26, 2)))?,
            );
        }
        Section::Types => {
            let scalars = [Scalar::F32, Scalar::F16, Scalar::BF16, Scalar::F64, Scalar::I8, Scalar::I32, Scalar::I64];
            report::print(
                "Other element types, 2 ranks",
                &pair.compare(&[Ours], cases(&[Kind::AllReduce], &scalars, (16, 24, 4)))?,
            );
        }
        Section::Calls => programs::one_op_calls(&pair)?,
        Section::Programs => programs::against_jax(sandbox)?,
        Section::Crowded => {
            for ranks in [4, 16] {
                report::print(
                    &format!("{ranks} ranks"),
                    &Setting { ranks, ..pair }.compare(&[Ours, OpenMpi], f32_sums((4, 24, 4)))?,
                );
            }
        }
        Section::Hosts => hosts::run(sandbox, None)?,
        Section::Shaped => hosts::run(sandbox, Some(hosts::GIGABIT))?,
        Section::Overlap => overlap::run(sandbox, &python())?,
        Section::Counts => counts::run_all(sandbox)?,
    }
    Ok(())
}
