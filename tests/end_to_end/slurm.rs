//! Under a real Slurm, which `make test-slurm` starts.

use crate::{common::*, conformance, faults, launchers::library_of};
use iree_collectives_tests::{
    program::{all_reduce, everyone, module},
    sandbox::{Launcher, SHARDS, installed, repository, wait_for},
};
use rustix::process::{Signal, kill_process};
use std::{env, ffi::OsStr, fs, process::Command, thread, time::Duration};

/// With a library that speaks each.
const PLUGINS: [(&str, Launcher); 5] = [
    ("pmix", Launcher::OpenMpi4),
    ("pmix", Launcher::OpenMpi5),
    ("pmix", Launcher::Intel),
    ("pmi2", Launcher::Mpich),
    ("pmi2", Launcher::Intel),
];

fn plugins() -> impl Iterator<Item = (&'static str, Launcher)> {
    PLUGINS.into_iter().filter(|(_, mpi)| Launcher::all().any(|it| it == *mpi))
}

/// Anywhere else, Slurm's commands would reach the user's cluster.
fn slurm(sandbox: &Sandbox, program: &str) -> Command {
    let settings = fs::read_to_string(env::var_os("SLURM_CONF").unwrap_or_default()).unwrap_or_default();
    assert!(settings.starts_with("ClusterName=test\nSlurmctldHost=localhost"), "run this with `make test-slurm`");
    let mut command = sandbox.command(program);
    command.env("PATH", format!("{}:{}", installed("").display(), env::var("PATH").unwrap()));
    command
}

fn srun(sandbox: &Sandbox, (plugin, mpi): (&str, Launcher), tasks: usize, program: impl AsRef<OsStr>) -> Command {
    let mut command = slurm(sandbox, "srun");
    command.args(format!("--time=2 --overcommit --kill-on-bad-exit --mpi={plugin} --ntasks={tasks}").split(' '));
    match (plugin, mpi.prefix()) {
        // The system's Open MPI would be preferred.
        ("pmix", _) if mpi == Launcher::Intel => command.env("IREE_COLLECTIVES_MPI", library_of(mpi)),
        // As loading its module does.
        (_, Some(prefix)) => command.env("LD_LIBRARY_PATH", prefix.join("lib")),
        (_, None) => &mut command,
    };
    command.arg(program);
    command
}

fn run_rank(sandbox: &Sandbox, plugin: (&str, Launcher), tasks: usize) -> Command {
    let mut command = srun(sandbox, plugin, tasks, "run_rank");
    command.arg("--module=m.vmfb").args(SHARDS.split(' '));
    command
}

#[test]
#[ignore = "make test-slurm"]
fn the_main_job_and_the_conformance_suite_run_with_either_pmi() {
    let sandbox = prepared(4, &example("all_reduce"));
    for plugin @ (_, mpi) in plugins() {
        let mut command = run_rank(&sandbox, plugin, 4);
        let stderr = sandbox.run(command.env("IREE_COLLECTIVES_SHOW_PLACEMENT", "1")).assert_success().stderr;
        sandbox.assert_shards(4, |_| sum_over(0..4));
        let library = mpi.prefix().map_or("libmpi.so.40".into(), |_| format!("using {}", library_of(mpi).display()));
        assert_eq!(stderr.matches(&library).count(), 4, "{stderr}");

        let outcome = sandbox.run(srun(&sandbox, plugin, 2, conformance::SUITE).args(["--backend=mpi", "--ranks=2"]));
        assert!(outcome.assert_success().stdout.ends_with("cases passed on 2 ranks\n"));
    }
}

#[test]
#[ignore = "make test-slurm"]
fn tasks_without_pmi_are_refused_unless_told_to_run_alone() {
    let (sandbox, bare) = (prepared(2, &sum_program(2)), ("none", Launcher::OpenMpi4));
    let stderr = faults::failing(&sandbox, || sandbox.run(&mut run_rank(&sandbox, bare, 2))).stderr;
    assert_eq!(stderr.matches("run_rank: error: srun started these tasks without PMI").count(), 1, "{stderr}");

    let mut command = srun(&sandbox, bare, 2, "sh");
    command.args(["-c", "run_rank --module=m.vmfb --inputs in0.npy in1.npy --result broadcast=out$SLURM_PROCID.npy"]);
    sandbox.run(command.env("IREE_COLLECTIVES_LAUNCHER", "none")).assert_success();
    sandbox.assert_shards(2, |_| sum_over(0..2));
}

#[test]
#[ignore = "make test-slurm"]
fn an_interactive_shell_runs_threads_and_may_launch() {
    let sandbox = prepared(2, &sum_program(2));
    let job = format!("run_rank --module=m.vmfb --timeout=20 {SHARDS}");
    for plugin in ["none", "pmi2", "pmix"] {
        for launcher in ["", "srun --overlap --mpi=pmix --ntasks=2", "mpirun --timeout 30 --oversubscribe -n 2"] {
            // Of the shells, only the first has the terminal, and the others have no input.
            sandbox.write("typed", format!("{launcher} {job} </dev/null; exit\n"));
            let session = format!("script -qec 'srun --time=1 --mpi={plugin} --ntasks=2 --pty sh' /dev/null <typed");
            sandbox.run(slurm(&sandbox, "sh").args(["-c", &session])).assert_success();
            sandbox.assert_shards(2, |_| sum_over(0..2));
        }
    }
}

#[test]
#[ignore = "make test-slurm"]
fn a_killed_task_ends_the_step() {
    let sandbox = prepared(2, &faults::endless(&faults::kinds(2)[0]));
    for plugin in [PLUGINS[0], PLUGINS[3]] {
        let outcome = faults::failing(&sandbox, || {
            let mut job = sandbox.start(&mut run_rank(&sandbox, plugin, 2));
            kill_process(job.process_of(1), Signal::KILL).unwrap();
            job.finish()
        });
        assert!(outcome.stderr.contains("task 1: Killed"), "{}", outcome.stderr);
    }
}

/// The number that follows the `nth` `phrase` in the job's log, once it is there.
fn logged(sandbox: &Sandbox, phrase: &str, nth: usize) -> usize {
    let log = || fs::read_to_string(sandbox.path("train.log")).unwrap_or_default();
    let number = || log().split(phrase).nth(nth + 1)?.split([' ', ';']).next()?.parse().ok();
    wait_for(sandbox.limit, number).unwrap_or_else(|| panic!("no '{phrase}' in:\n{}", log()))
}

#[test]
#[ignore = "make test-slurm"]
fn the_documented_script_is_preempted_and_resumes() {
    let sum = all_reduce("%arg0", VECTOR, &everyone(2));
    let body = format!(
        "%sum = {sum}\n%wave = stablehlo.sine %sum : {VECTOR}\n%next = stablehlo.add %wave, %wave : {VECTOR}
         return %next : {VECTOR}"
    );
    let sandbox = prepared(0, &module(2, &[VECTOR], &[VECTOR], &body));
    sandbox.save("start.npy", &vector_of(0));
    fs::copy(sandbox.path("m.vmfb"), sandbox.path("train.vmfb")).unwrap();
    let page = fs::read_to_string(repository().join("docs/clusters.md")).unwrap();
    sandbox.write(
        "train.sbatch",
        page.split("```sh\n").find(|it| it.contains("#SBATCH")).unwrap().split("```").next().unwrap(),
    );
    let call = |line: &str| sandbox.run(slurm(&sandbox, "sh").args(["-c", line])).assert_success().stdout;

    let job = call("sbatch --parsable train.sbatch 1000000000000");
    wait_for(sandbox.limit, || sandbox.path("saved").exists().then_some(())).unwrap();
    // It cannot save itself until it has read its inputs.
    thread::sleep(Duration::from_secs(1));
    call("srun --partition=urgent --exclusive --time=1 true");
    let preempted_at = logged(&sandbox, "with a checkpoint at step ", 0);
    assert_eq!(logged(&sandbox, "resuming at step ", 0), preempted_at);

    call(&format!("scancel {job}"));
    let cancelled_at = logged(&sandbox, "with a checkpoint at step ", 1);
    let steps = cancelled_at + 10;
    call(&format!("sbatch --wait train.sbatch {steps}"));
    assert_eq!(logged(&sandbox, "resuming at step ", 1), cancelled_at);
    let flags = format!("--arg broadcast=start.npy --carry 0:0 --steps {steps} --result broadcast=unbroken.npy");
    sandbox.run_rank(0, &flags).assert_success();
    assert!(0 < preempted_at && preempted_at < cancelled_at);
    assert_eq!(sandbox.load("trained.npy"), sandbox.load("unbroken.npy"));
}
