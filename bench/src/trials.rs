//! Starts each contender under its launcher, in turn, and keeps its fastest of several rounds.

use crate::{arena::Arena, measure::Case};
use anyhow::{Result, ensure};
use iree_collectives_tests::{
    hosts::TwoHosts,
    sandbox::{Sandbox, repository},
};
use std::{env, thread};

/// A virtual machine's cores move about, and a cache line takes twice as long between distant ones.
/// Comparing everyone's fastest round compares them in the same placement.
pub const ROUNDS: usize = 9;

#[derive(Clone, Copy, PartialEq)]
pub enum Entrant {
    Ours,
    OpenMpi,
    Mpich,
    Floor,
}

impl Entrant {
    pub fn name(self) -> &'static str {
        ["iree-collectives", "Open MPI", "MPICH", "floor"][self as usize]
    }
}

pub struct Setting<'a> {
    pub sandbox: &'a Sandbox,
    pub ranks: usize,
    pub hosts: Option<&'a TwoHosts<'a>>,
}

/// Microseconds, by entrant and then by case.
pub struct Times {
    pub ranks: usize,
    pub cases: Vec<Case>,
    pub columns: Vec<(Entrant, Vec<f64>)>,
}

impl Times {
    pub fn of(&self, entrant: Entrant) -> Option<&[f64]> {
        self.columns.iter().find(|(other, _)| *other == entrant).map(|(_, times)| &times[..])
    }
}

pub fn fastest(times: impl IntoIterator<Item = f64>) -> f64 {
    times.into_iter().fold(f64::INFINITY, f64::min)
}

impl Setting<'_> {
    pub fn compare(&self, entrants: &[Entrant], cases: Vec<Case>) -> Result<Times> {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push(entrants.iter().map(|entrant| self.trial(*entrant, &cases)).collect::<Result<Vec<_>>>()?);
        }
        let column = |entrant: usize| {
            (0..cases.len()).map(|case| fastest(rounds.iter().map(|round| round[entrant][case]))).collect()
        };
        Ok(Times {
            ranks: self.ranks,
            columns: entrants.iter().copied().zip((0..entrants.len()).map(column)).collect(),
            cases,
        })
    }

    pub fn trial(&self, entrant: Entrant, cases: &[Case]) -> Result<Vec<f64>> {
        let (program, mpich, ranks) = (env::current_exe()?, repository().join("target/mpich"), self.ranks.to_string());
        let mut command = match (entrant, self.hosts) {
            (_, Some(hosts)) => hosts.launch([self.ranks / 2; 2], program),
            (Entrant::Mpich, _) => {
                let mut command = self.sandbox.command(mpich.join("bin/mpiexec"));
                command
                    .env("MPIEXEC_TIMEOUT", self.sandbox.limit.as_secs().to_string())
                    .args(["-bind-to", "core", "-n", &ranks])
                    .arg(program);
                command
            }
            _ => self.sandbox.launch(self.ranks, program),
        };
        let contender = match entrant {
            Entrant::Ours => "ours".into(),
            Entrant::Floor => "floor".into(),
            Entrant::OpenMpi => "libmpi.so".into(),
            Entrant::Mpich => mpich.join("lib/libmpi.so.12"),
        };
        let (_open, arena) = Arena::create()?;
        command.arg("measure").args([contender, arena]).arg(ranks).args(cases.iter().map(ToString::to_string));
        if self.ranks > thread::available_parallelism()?.get() {
            command.arg("--crowded").env("OMPI_MCA_mpi_yield_when_idle", "1");
        }
        let times: Vec<f64> =
            self.sandbox.run(&mut command).assert_success().stdout.lines().map(str::parse).collect::<Result<_, _>>()?;
        ensure!(times.len() == cases.len(), "{} gave {} times for {} cases", entrant.name(), times.len(), cases.len());
        Ok(times)
    }
}
