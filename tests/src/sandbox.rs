//! A temporary folder in which the installed commands run, each with a time limit.

mod launcher;
mod pipeline;

pub use launcher::Launcher;
pub use pipeline::Pipeline;

use crate::array::Array;
use rustix::process::{Pid, Signal, kill_process};
use std::{
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};
use tempfile::TempDir;

/// Marks every process that a sandbox starts, and their children.
const MARK: &str = "IREE_COLLECTIVES_SANDBOX";

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A command that `make build` installed.
pub fn installed(name: &str) -> PathBuf {
    repository().join(".venv/bin").join(name)
}

pub struct Sandbox {
    root: TempDir,
    pub limit: Duration,
    pub launcher: Launcher,
    /// Each module that it compiles must take this one.
    pub pipeline: Pipeline,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
}

#[derive(Debug)]
pub struct Usage {
    pub peak_kib: u64,
    pub page_faults: u64,
}

pub struct Started<'a> {
    sandbox: &'a Sandbox,
    pub child: Child,
    /// When it started, or when the test last did something to it.
    pub since: Instant,
}

impl Default for Sandbox {
    fn default() -> Self {
        let root = tempfile::tempdir().unwrap();
        ["work", "tmp", "mpi"].iter().for_each(|folder| fs::create_dir(root.path().join(folder)).unwrap());
        Self { root, limit: Duration::from_secs(120), launcher: Launcher::chosen(), pipeline: Pipeline::chosen() }
    }
}

impl Sandbox {
    pub fn on(pipeline: Pipeline) -> Self {
        let mut sandbox = Self::default();
        sandbox.pipeline = pipeline;
        sandbox
    }

    /// In the commands' working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn save(&self, name: &str, arrays: &[Array]) {
        self.write(name, arrays.iter().flat_map(Array::to_record).collect::<Vec<_>>());
    }

    /// Writes `in0.npy`, `in1.npy`, ….
    pub fn save_shards(&self, ranks: usize, arguments: impl Fn(usize) -> Vec<Array>) {
        (0..ranks).for_each(|rank| self.save(&format!("in{rank}.npy"), &arguments(rank)));
    }

    pub fn load(&self, name: &str) -> Vec<Array> {
        Array::from_records(&fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}")))
    }

    /// Compares `out0.npy`, `out1.npy`, …, and removes them.
    #[track_caller]
    pub fn assert_shards(&self, ranks: usize, results: impl Fn(usize) -> Vec<Array>) {
        for (rank, name) in (0..ranks).map(|rank| (rank, format!("out{rank}.npy"))) {
            assert_eq!(self.load(&name), results(rank), "rank {rank}");
            fs::remove_file(self.path(&name)).unwrap();
        }
    }

    /// The names in the working folder and in `TMPDIR`.
    pub fn files(&self) -> Vec<String> {
        let entries =
            ["work", "tmp"].into_iter().flat_map(|folder| fs::read_dir(self.root.path().join(folder)).unwrap());
        let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into()).collect();
        names.sort();
        names
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let (mut command, root) = (Command::new(program), self.root.path());
        command.current_dir(root.join("work")).env(MARK, root).env("TMPDIR", root.join("tmp"));
        launcher::confine(&mut command, &root.join("mpi"));
        self.pipeline.ask_of(&mut command);
        command
    }

    /// `program` under the launcher, or by itself for 0 processes.
    pub fn launch(&self, processes: usize, program: impl AsRef<OsStr>) -> Command {
        if processes == 0 {
            return self.command(program);
        }
        let mut command = self.command(self.launcher.program());
        self.launcher.arrange(&mut command, processes, self.limit);
        command.arg(program);
        command
    }

    pub fn start(&self, command: &mut Command) -> Started<'_> {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(self.root.path().join(name)).unwrap());
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Started { sandbox: self, child, since: Instant::now() }
    }

    pub fn run(&self, command: &mut Command) -> Outcome {
        self.start(command).finish()
    }

    /// Compiles `program` as `m.mlir` to `m.vmfb`.
    #[track_caller]
    pub fn try_compile(&self, program: &str, flags: &str) -> Outcome {
        self.write("m.mlir", program);
        let mut command = self.command(installed("iree-collectives-compile"));
        command.args(["m.mlir", "-o", "m.vmfb"]).args(flags.split_whitespace());
        let outcome = self.run(&mut command);
        if outcome.status.success() && !flags.contains("--compile-to") {
            self.pipeline.assert_made(&self.path("m.vmfb"));
        }
        outcome
    }

    #[track_caller]
    pub fn compile(&self, program: &str) {
        self.try_compile(program, "").assert_success();
    }

    /// The same, with the stock compiler alone.
    #[track_caller]
    pub fn compile_stock(&self, program: &str, flags: &str) {
        self.write("m.mlir", program);
        let target = [
            "--iree-hal-target-device=local",
            "--iree-hal-local-target-device-backends=llvm-cpu",
            "--iree-llvmcpu-target-cpu=generic",
        ];
        self.run(
            self.command(installed("iree-compile"))
                .args(["m.mlir", "-o", "m.vmfb"])
                .args(target)
                .args(flags.split_whitespace()),
        )
        .assert_success();
    }

    /// `run_rank` on `m.vmfb`.
    pub fn run_rank_command(&self, processes: usize, flags: &str) -> Command {
        let mut command = self.launch(processes, installed("run_rank"));
        command.arg("--module_filepath=m.vmfb").args(flags.split_whitespace());
        command
    }

    pub fn run_rank(&self, processes: usize, flags: &str) -> Outcome {
        self.run(&mut self.run_rank_command(processes, flags))
    }

    /// The same, from `in{rank}.npy` to `out{rank}.npy`.
    pub fn run_shards(&self, processes: usize, flags: &str) -> Outcome {
        self.run_rank(processes, &format!("{SHARDS} {flags}"))
    }

    /// What a successful run without a launcher used.
    pub fn usage_of_run_rank(&self, flags: &str) -> Usage {
        let mut timed = self.command("time");
        timed.args(["--format=%M %R"]).arg(installed("run_rank")).arg("--module=m.vmfb").args(flags.split_whitespace());
        let report = self.run(&mut timed).assert_success().stderr;
        let (peak_kib, page_faults) = report.trim().split_once(' ').unwrap();
        Usage { peak_kib: peak_kib.parse().unwrap(), page_faults: page_faults.parse().unwrap() }
    }

    /// The live processes that came from this sandbox, with their environments.
    pub fn processes(&self) -> Vec<(Pid, Vec<String>)> {
        let mark = format!("{MARK}={}", self.root.path().display());
        let read = |entry: fs::DirEntry| {
            let environment = fs::read(entry.path().join("environ")).ok()?;
            let variables: Vec<String> = String::from_utf8_lossy(&environment).split('\0').map(Into::into).collect();
            Some((Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?, variables))
                .filter(|(_, it)| it.contains(&mark))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(read).collect()
    }
}

pub const SHARDS: &str = "--inputs in{rank}.npy --outputs out{rank}.npy";

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|(pid, _)| _ = kill_process(pid, Signal::KILL));
    }
}

/// Polls until `find` gives something, for up to `limit`.
pub fn wait_for<T>(limit: Duration, mut find: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match find() {
            None if start.elapsed() < limit => {
                thread::sleep((start.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(100)))
            }
            found => return found,
        }
    }
}

impl Started<'_> {
    /// The process that holds `rank`, once that rank has been at work for a moment.
    pub fn process_of(&mut self, rank: usize) -> Pid {
        let holds = |pid: &Pid| {
            let mut threads = fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid())).into_iter().flatten().flatten();
            threads.any(|thread| {
                fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name == format!("rank {rank}\n"))
            })
        };
        let pid =
            wait_for(self.sandbox.limit / 4, || self.sandbox.processes().into_iter().map(|(pid, _)| pid).find(holds));
        thread::sleep(Duration::from_millis(400));
        self.since = Instant::now();
        pid.expect("the rank starts")
    }

    pub fn finish(mut self) -> Outcome {
        let status = wait_for(self.sandbox.limit, || self.child.try_wait().unwrap());
        let [stdout, stderr] = ["stdout", "stderr"]
            .map(|name| String::from_utf8_lossy(&fs::read(self.sandbox.root.path().join(name)).unwrap()).into());
        Outcome {
            status: status.unwrap_or_else(|| panic!("hung:\n{stderr}")),
            stdout,
            stderr,
            elapsed: self.since.elapsed(),
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn assert_success(self) -> Self {
        assert!(self.status.success(), "{}\n{}{:.4000}", self.status, self.stdout, self.stderr);
        self
    }

    /// An orderly failure, with exactly one message, which has all of `phrases`.
    #[track_caller]
    pub fn assert_error(self, phrases: &[&str]) -> Self {
        assert!(self.status.code().is_some_and(|code| code != 0), "{}\n{}", self.status, self.stderr);
        assert_eq!(self.stderr.matches("error: ").count(), 1, "{}", self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no '{phrase}' in:\n{}", self.stderr);
        }
        self
    }
}
