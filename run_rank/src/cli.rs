//! The command line.

use arrays::Layout;
use clap::{CommandFactory, FromArgMatches, Parser};
use hal::{BackendChoice, Driver, Timeout};
use std::{
    num::{NonZeroU16, NonZeroUsize},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

const LAYOUTS: &str = "\
Layouts:
  each                 a leading axis with one row per rank
  broadcast            one value for all ranks; as a result, rank 0's
  groups:STRIDE:SIZE   a leading axis with one row per strided group; as a result, each group's first member's
  sharded              the global array, cut as the program that iree-collectives-import read says

A vmfb holds native code. Run only modules that you trust.";

/// Runs a multi-rank IREE module on .npy files, alone or under mpirun.
#[derive(Parser)]
#[command(name = "run_rank", version, after_help = LAYOUTS)]
pub struct Options {
    /// The compiled module
    #[arg(long = "module_filepath", visible_alias = "module", value_name = "VMFB")]
    pub module_filepath: PathBuf,
    /// The function to call [default: main, or the only one]
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
    /// Print the module's functions and what they need, and run nothing
    #[arg(long)]
    pub describe: bool,
    /// local-sync or local-task [default: local-task if each rank has several cores]
    #[arg(long)]
    pub driver: Option<Driver>,
    /// Each rank's worker threads on local-task [default: one for each of its cores]
    #[arg(long, value_name = "N")]
    pub workers: Option<NonZeroUsize>,
    /// auto, shm, mpi or gcl; auto is shared memory within a host and MPI between hosts
    #[arg(long, default_value_t)]
    pub backend: BackendChoice,
    /// The number of ranks [default: the number of shard files, else the module's]
    #[arg(long, value_name = "N")]
    pub ranks: Option<NonZeroUsize>,
    /// The longest wait for a peer; 0 for no limit [default: none while it computes, and otherwise 1800]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<Timeout>,

    /// Each rank's arguments, as .npy records back to back or an .npz; or one path with {rank} in it
    #[arg(long, num_args = 1.., value_name = "FILE", help_heading = "Shard files", conflicts_with_all = ["arg", "step_arg", "args"])]
    pub inputs: Vec<PathBuf>,
    /// Each rank's results, as .npy records back to back; or one path with {rank} in it
    #[arg(long, num_args = 1.., value_name = "FILE", help_heading = "Shard files", conflicts_with_all = ["result", "results"])]
    pub outputs: Vec<PathBuf>,

    /// The next argument, loaded once
    #[arg(long, value_name = "LAYOUT=FILE", help_heading = "Whole-array files")]
    arg: Vec<LaidOut>,
    /// The next argument, with a leading step axis
    #[arg(long, value_name = "LAYOUT=FILE", help_heading = "Whole-array files")]
    step_arg: Vec<LaidOut>,
    /// The next result, with a leading step axis if --steps is given
    #[arg(long, value_name = "LAYOUT=FILE", help_heading = "Whole-array files")]
    pub result: Vec<LaidOut>,
    /// Every leaf of the argument NAME, by its dotted path, from a .safetensors file or a .json index of several
    #[arg(long, value_name = "NAME=FILE", help_heading = "Whole-array files")]
    pub args: Vec<Named>,
    /// Every leaf of the result at NAME, or carried into the argument NAME, to a .safetensors file; without NAME=, all
    #[arg(long, value_name = "NAME=FILE", help_heading = "Whole-array files")]
    pub results: Vec<Named>,
    /// Call the function T times
    #[arg(long, value_name = "T", help_heading = "Whole-array files")]
    pub steps: Option<NonZeroUsize>,
    /// Feed a result back as an argument, by indices or by names; only its last value is written
    #[arg(long, value_name = "RESULT:ARG", help_heading = "Whole-array files")]
    pub carry: Vec<Carry>,

    /// A stream that the program reads; ID is its channel handle, or infeed
    #[arg(long, value_name = "ID:LAYOUT=FILE", help_heading = "Host streams")]
    pub stream_in: Vec<StreamFile>,
    /// A stream that the program writes; ID is its channel handle, or outfeed
    #[arg(long, value_name = "ID:LAYOUT=FILE", help_heading = "Host streams")]
    pub stream_out: Vec<StreamFile>,

    /// Save the run here at intervals and on SIGTERM, and resume from here
    #[arg(long, value_name = "DIR", help_heading = "Checkpoints", requires = "steps")]
    pub checkpoint: Option<PathBuf>,
    /// A number of steps, or of seconds such as 90s
    #[arg(
        long,
        value_name = "INTERVAL",
        default_value = "600s",
        help_heading = "Checkpoints",
        requires = "checkpoint"
    )]
    pub checkpoint_every: Interval,

    /// Warm up, time N calls, and print the median
    #[arg(long, value_name = "N", help_heading = "Measuring", conflicts_with_all = ["steps", "stream_in", "stream_out"])]
    pub benchmark: Option<NonZeroUsize>,
    /// Write a Perfetto trace of all ranks' collectives and computations, and print a summary
    #[arg(long, value_name = "FILE", help_heading = "Measuring")]
    pub profile: Option<PathBuf>,
    /// Cut each op for P workers, run the pieces in turn, and add their projected time to the profile's summary
    #[arg(long, value_name = "P", requires = "profile", help_heading = "Measuring")]
    pub project_workers: Option<NonZeroU16>,

    /// `--arg` and `--step-arg` in the order given, and whether each has steps.
    #[arg(skip)]
    pub arguments: Vec<(LaidOut, bool)>,
}

impl Options {
    pub fn from_command_line() -> Result<Self, clap::Error> {
        let matches = Self::command().try_get_matches()?;
        let mut options = Self::from_arg_matches(&matches)?;
        let placed = |id, files: &[LaidOut], has_steps| -> Vec<_> {
            matches
                .indices_of(id)
                .into_iter()
                .flatten()
                .zip(files.iter().map(|file| (file.clone(), has_steps)))
                .collect()
        };
        let mut arguments = [placed("arg", &options.arg, false), placed("step_arg", &options.step_arg, true)].concat();
        arguments.sort_by_key(|(position, _)| *position);
        options.arguments = arguments.into_iter().map(|(_, argument)| argument).collect();
        Ok(options)
    }

    pub fn timeout(&self) -> Timeout {
        self.timeout.unwrap_or_default()
    }

    pub fn step_count(&self) -> usize {
        self.steps.map_or(1, usize::from)
    }
}

#[derive(Clone, Debug)]
pub struct LaidOut {
    pub layout: Layout,
    pub path: PathBuf,
}

impl FromStr for LaidOut {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (layout, path) = text
            .split_once('=')
            .filter(|(_, path)| !path.is_empty())
            .ok_or("expected LAYOUT=FILE, such as each=x.npy")?;
        Ok(Self { layout: layout.parse()?, path: path.into() })
    }
}

#[derive(Clone, Debug)]
pub struct StreamFile {
    pub name: String,
    pub file: LaidOut,
}

impl FromStr for StreamFile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, file) = text
            .split_once(':')
            .filter(|(name, _)| !name.contains('='))
            .ok_or("expected ID:LAYOUT=FILE, such as 1:each=x.npy")?;
        Ok(Self { name: name.into(), file: file.parse()? })
    }
}

#[derive(Clone, Debug)]
pub struct Named {
    pub name: String,
    pub path: PathBuf,
}

impl FromStr for Named {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=').unwrap_or(("", text)) {
            (_, "") => Err("expected NAME=FILE, such as params=model.safetensors"),
            (name, path) => Ok(Self { name: name.into(), path: path.into() }),
        }
    }
}

/// Two indices, or else a path within the result and an argument's name.
#[derive(Clone, Debug)]
pub struct Carry {
    pub result: String,
    pub argument: String,
}

impl FromStr for Carry {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let sides = text.split_once(':').filter(|(_, argument)| !argument.is_empty());
        let (result, argument) = sides.ok_or("expected RESULT:ARG, such as 0:1 or 0:params")?;
        Ok(Self { result: result.into(), argument: argument.into() })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Interval {
    Steps(NonZeroUsize),
    Time(Duration),
}

impl FromStr for Interval {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_suffix('s') {
            Some(number) => {
                let time = number.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                time.map(Self::Time).ok_or("expected a number of seconds, 0 or more")
            }
            None => text.parse().map(Self::Steps).map_err(|_| "expected a number of steps, or of seconds such as 90s"),
        }
    }
}
