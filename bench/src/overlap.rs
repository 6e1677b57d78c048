//! Whole sharded steps between hosts on slow links: with overlap, without it, and in JAX with Gloo.

use crate::hosts::GIGABIT;
use anyhow::{Result, ensure};
use iree_collectives_tests::{
    hosts::{Cores, Hosts, address},
    sandbox::{Sandbox, repository},
};
use std::{path::Path, process::Command};

/// On two hosts of one core each, the messages then take about as long as the computing.
const RATE: u64 = 2 * GIGABIT;

/// One line of bench/steps.py's.
struct Step {
    name: String,
    milliseconds: f64,
    bytes_sent: f64,
    digest: String,
}

fn steps(sandbox: &Sandbox, mut command: Command, side: &str) -> Result<Vec<Step>> {
    command.arg(repository().join("bench/steps.py")).args([side, &address(0)]);
    let step = |line: &str| {
        let [name, milliseconds, bytes, digest] = Vec::from_iter(line.split(' '))[..] else {
            anyhow::bail!("'{line}' is no step")
        };
        Ok(Step {
            name: name.into(),
            milliseconds: milliseconds.parse()?,
            bytes_sent: bytes.parse()?,
            digest: digest.into(),
        })
    };
    sandbox
        .run(&mut command)
        .assert_success()
        .stdout
        .lines()
        .filter_map(|it| it.strip_prefix("step: "))
        .map(step)
        .collect()
}

pub fn run(sandbox: &Sandbox, python: &Path) -> Result<()> {
    let mpich = repository().join("target/mpich/bin/mpiexec");
    for count in [2, 4] {
        let Some(hosts) = Hosts::new(sandbox, count, Cores::Divided) else { return Ok(()) };
        hosts.shape(RATE);
        let launch = || hosts.launch(&vec![1; count], python);
        let (overlapped, blocking) = (steps(sandbox, launch(), "auto")?, steps(sandbox, launch(), "off")?);
        let on_mpich = steps(sandbox, hosts.launch_with(&mpich, &vec![1; count], python), "auto")?;
        // Gloo listens on whatever the host's name stands for.
        (0..count).for_each(|host| _ = hosts.shell(host, &format!("hostname {}", address(host))));
        let gloo = steps(sandbox, launch(), "gloo")?;

        println!("\nSteps on {count} hosts, with links of {} Gbit/s, in ms", RATE / GIGABIT);
        println!(
            "{:18}{:>8}{:>8}{:>10}{:>8}{:>8}{:>12}{:>8}",
            "", "ours", "MPICH", "blocking", "link", "rest", "over longer", "Gloo"
        );
        for (index, ours) in overlapped.iter().enumerate() {
            ensure!(
                [&blocking, &on_mpich].iter().all(|it| it[index].digest == ours.digest),
                "{} has other bits",
                ours.name
            );
            let [step, mpich, blocking, gloo] =
                [&overlapped, &on_mpich, &blocking, &gloo].map(|it| it[index].milliseconds);
            let link = 8e3 * ours.bytes_sent / RATE as f64;
            let (name, rest) = (&ours.name, blocking - link);
            println!(
                "{name:18}{step:8.0}{mpich:8.0}{blocking:10.0}{link:8.0}{rest:8.0}{:12.2}{gloo:8.0}",
                step / link.max(rest)
            );
        }
    }
    Ok(())
}
