//! Whole calls through `run_rank`: one-op modules against bare MPI, and three programs against JAX.

use crate::{
    measure::Case,
    report::size_name,
    trials::{Entrant, ROUNDS, Setting, fastest},
};
use anyhow::{Context, Result, ensure};
use collectives::Scalar;
use iree_collectives_tests::{
    array::Array,
    program::{all_reduce, everyone, one_op},
    sandbox::{Sandbox, installed, repository},
};
use manifest::Kind;
use std::{collections::HashMap, fs, net::TcpListener, process::Command};

const PROGRAMS: [&str; 3] = ["latency_loop", "gradient_sync", "decode_step"];

fn median_in(stdout: &str) -> Result<f64> {
    Ok(stdout.split("median_us=").nth(1).and_then(|rest| rest.split(' ').next()).context("no median")?.parse()?)
}

pub fn one_op_calls(setting: &Setting) -> Result<()> {
    println!("\nA whole run_rank call of one f32 all-reduce, against a bare MPI_Allreduce, 2 ranks");
    println!("{:>8} {:>12} {:>12} {:>9}", "size", "run_rank us", "Open MPI us", "MPI/ours");
    for bytes in [16, 4 << 20, 16 << 20, 64 << 20] {
        let (sandbox, count) = (setting.sandbox, bytes / 4);
        let tensor = format!("tensor<{count}xf32>");
        sandbox.compile(&one_op(2, &tensor, &tensor, &all_reduce("%arg0", &tensor, &everyone(2))));
        sandbox.save_shards(2, |rank| vec![Array::f32(&[count], |offset| offset % 1000 + rank)]);
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            ours.push(median_in(
                &sandbox
                    .run_shards(2, if bytes > 16 { "--benchmark 21" } else { "--benchmark 2001" })
                    .assert_success()
                    .stdout,
            )?);
            theirs.extend(
                setting.trial(Entrant::OpenMpi, &[Case { kind: Kind::AllReduce, scalar: Scalar::F32, bytes }])?,
            );
        }
        sandbox.assert_shards(2, |_| vec![Array::f32(&[count], |offset| offset % 1000 * 2 + 1)]);
        let (ours, theirs) = (fastest(ours), fastest(theirs));
        println!("{:>8} {ours:>12.2} {theirs:>12.2} {:>9.2}", size_name(bytes), theirs / ours);
    }
    Ok(())
}

fn jax(sandbox: &Sandbox, processes: usize, arguments: &[&str]) -> Result<HashMap<String, f64>> {
    let mut command: Command = sandbox.launch(processes, installed("python"));
    // Gloo binds to the address of the host's name unless it is told otherwise.
    command.arg(repository().join("bench/programs.py")).args(arguments).env("GLOO_SOCKET_IFNAME", "lo");
    let stdout = sandbox.run(&mut command).assert_success().stdout;
    let rows = stdout.lines().filter_map(|line| line.split_once(' ')).filter(|(name, _)| PROGRAMS.contains(name));
    rows.map(|(name, time)| Ok((name.into(), time.parse()?))).collect()
}

/// Runs a program that `programs.py` has exported, checks it against JAX's results, and returns what it printed.
fn run_program(sandbox: &Sandbox, name: &str, flags: &str) -> Result<String> {
    let files = |role| {
        (0..).map(move |index| format!("{name}.{role}{index}.npy")).take_while(|file| sandbox.path(file).exists())
    };
    let arguments = files("argument").map(|file| format!("--arg=sharded={file}"));
    let results = files("expected").map(|file| format!("--result=sharded={file}.found"));
    fs::copy(sandbox.path(&format!("{name}.vmfb")), sandbox.path("m.vmfb"))?;
    let stdout = sandbox.run(sandbox.run_rank_command(2, flags).args(arguments).args(results)).assert_success().stdout;
    for file in files("expected") {
        let [found, expected] = [format!("{file}.found"), file].map(|file| sandbox.load(&file).remove(0));
        ensure!(
            found.values().zip(expected.values()).all(|(a, b)| (a.real() - b.real()).abs() < 1e-4),
            "{name} differs from JAX"
        );
    }
    Ok(stdout)
}

/// From `--profile`'s table: the mean share of a rank's time that it moves data, and that it waits.
fn share_in_collectives(table: &str) -> [f64; 2] {
    let rows = table
        .lines()
        .filter_map(|line| line.split_whitespace().map(|field| field.parse().ok()).collect::<Option<Vec<f64>>>());
    let rows: Vec<_> = rows.filter_map(|row| <[f64; 5]>::try_from(row).ok()).collect();
    let mean = |share: fn(&[f64; 5]) -> f64| {
        rows.iter().map(|row| share(row) / row[2..].iter().sum::<f64>()).sum::<f64>() / rows.len() as f64
    };
    [mean(|row| row[3]), mean(|row| row[4])]
}

pub fn against_jax(sandbox: &Sandbox) -> Result<()> {
    jax(sandbox, 0, &["export"])?;
    let (mut ours, mut threads) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(
            PROGRAMS
                .iter()
                .map(|name| median_in(&run_program(sandbox, name, "--benchmark 15")?))
                .collect::<Result<Vec<_>>>()?,
        );
        threads.push(jax(sandbox, 0, &["threads"])?);
    }
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let gloo = jax(sandbox, 2, &["gloo", "--port", &port])?;

    println!(
        "\nWhole programs, 2 ranks\n{:>14} {:>12} {:>15} {:>12} {:>13} {:>9} {:>10}",
        "program", "run_rank us", "JAX threads us", "JAX Gloo us", "threads/ours", "moving %", "waiting %"
    );
    for (index, name) in PROGRAMS.into_iter().enumerate() {
        let (ours, threads) = (fastest(ours.iter().map(|it| it[index])), fastest(threads.iter().map(|it| it[name])));
        let [moving, waiting] =
            share_in_collectives(&run_program(sandbox, name, "--benchmark 15 --profile trace.json")?)
                .map(|it| 100.0 * it);
        println!(
            "{name:>14} {ours:>12.0} {threads:>15.0} {:>12.0} {:>13.2} {moving:>9.1} {waiting:>10.1}",
            gloo[name],
            threads / ours
        );
    }
    Ok(())
}
