//! One run: load the module, check every file, call the function on each rank, commit the outputs.

use crate::{
    benchmark,
    binding::Binding,
    checkpoint::{Checkpoint, Identity, Progress},
    cli::Options,
    inputs::Inputs,
    outputs::Outputs,
    preflight, shards,
    site::Site,
    staging,
    steps::{Pause, Plan, Preemption},
    streams::Streams,
};
use anyhow::{Result, bail, ensure};
use engine::{Engine, RankProfile};
use files::StagedFile;
use hal::{Function, Job, Module, Patience, Program, Rank, SessionOptions};
use std::{
    fmt, io,
    sync::{Arc, Mutex, PoisonError, atomic::Ordering::Relaxed},
    time::Duration,
};

/// The run has saved this many steps, and stopped as it was asked to.
#[derive(Debug)]
pub struct Preempted(usize);

impl fmt::Display for Preempted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "stopped by SIGTERM, with a checkpoint at step {}; the same command resumes from there", self.0)
    }
}

impl std::error::Error for Preempted {}

pub fn run(job: &Job, options: &Options, preemption: &Arc<Preemption>) -> Result<()> {
    let module = Module::open(&options.module_filepath)?;
    let function = choose_function(&module, options)?;
    preflight::check_agreement(job, options, function)?;
    let ranks = rank_count(job, options, &module)?;
    let wanted = SessionOptions::default().ranks(ranks).driver(options.driver).workers(options.workers);
    let wanted = wanted.times_computations(options.profile.is_some()).projected_workers(options.project_workers);
    let program = &Engine::get().load(job, options.backend, &module, wanted)?;
    let binding = Binding::new(options, function)?;
    preflight::check_outputs(options, &binding, program.members().len())?;

    let identity = || identity(program, &module, function, options, &binding);
    let open = |folder| Checkpoint::open(job, folder, identity(), options.step_count());
    let mut checkpoint = options.checkpoint.as_deref().map(open).transpose()?;
    let site = Site::new(program, checkpoint.as_ref().map(|it| it.journal.clone()))?;
    let plan = Arc::new(Plan {
        inputs: Inputs::open(&site, options, function, &binding)?,
        streams: Streams::open(&site, options, &module)?,
        outputs: Outputs::create(&site, options, function, &binding)?,
        function: function.clone(),
        steps: options.step_count(),
        carries: binding.carries,
        saves: checkpoint.is_some().then(|| (options.checkpoint_every, preemption.clone())),
    });
    // A profile that cannot be written is refused before the run.
    options.profile.as_deref().filter(|_| job.process() == 0).map(StagedFile::create).transpose()?;
    job.all_gather("open its files", Patience::UntilTimeout, &())?;

    let start = |arguments: Vec<_>| Progress {
        arguments: arguments.into_iter().map(Some).collect(),
        cursors: vec![0; module.streams().len()],
    };
    let progress = plan.inputs.load(program, function)?.into_iter().map(start).collect();
    let profiles = options.profile.is_some();
    let times = match options.benchmark {
        Some(calls) => time_calls(program, &plan, progress, calls.get(), profiles)?,
        None => take_steps(program, &plan, progress, checkpoint.as_mut(), profiles)?,
    };

    // The results come first, so that a report which cannot be written does not cost them.
    staging::commit(job, &[plan.outputs.finish(job)?, plan.streams.finish(job)?].concat())?;
    job.all_gather("name its outputs", Patience::WhileAlive, &())?;
    if options.benchmark.is_some() {
        benchmark::report(job, function, times.clone())?;
    }
    if let Some(path) = &options.profile {
        let recorded = program.run(|rank| anyhow::Ok((rank.finish_profile(), rank.finish_timing_computations())))?;
        let profile = |((collectives, computations), times): (_, Vec<Duration>)| RankProfile {
            fastest_call: None,
            collectives,
            computations,
            busy: times.iter().sum(),
        };
        engine::write_profile(job, recorded.into_iter().zip(times).map(profile).collect(), path, io::stdout())?;
    }
    Ok(())
}

/// Runs `work` on each rank with its own item, and gives the items back beside the values.
fn with_each<T: Send + 'static>(
    program: &Program,
    items: Vec<Progress>,
    work: impl Fn(&mut hal::LocalRank, &mut Progress) -> Result<T> + Send + Sync + 'static,
) -> Result<(Vec<Progress>, Vec<T>)> {
    let (first, items) = (program.local_ranks()[0].0, Vec::from_iter(items.into_iter().map(|it| Mutex::new(Some(it)))));
    let outcomes = program.run(move |rank| {
        let mut item = items[rank.rank().0 - first].lock().unwrap_or_else(PoisonError::into_inner).take();
        let value = work(rank, item.as_mut().expect("each rank runs once"))?;
        anyhow::Ok(item.zip(Some(value)))
    })?;
    Ok(outcomes.into_iter().flatten().unzip())
}

/// Each local rank's time in each call.
fn time_calls(
    program: &Program,
    plan: &Arc<Plan>,
    progress: Vec<Progress>,
    calls: usize,
    profiles: bool,
) -> Result<Vec<Vec<Duration>>> {
    let plan = plan.clone();
    let time = move |rank: &mut hal::LocalRank, progress: &mut Progress| {
        let arguments: Vec<_> = progress.arguments.drain(..).flatten().collect();
        let (results, times) = benchmark::time_calls(rank, &plan.function, &arguments, calls, profiles)?;
        plan.outputs.write(rank.rank(), &results, true).map(|()| times)
    };
    Ok(with_each(program, progress, time)?.1)
}

/// Each local rank's time in calls, between each two checkpoints.
fn take_steps(
    program: &Program,
    plan: &Arc<Plan>,
    mut progress: Vec<Progress>,
    mut checkpoint: Option<&mut Checkpoint>,
    profiles: bool,
) -> Result<Vec<Vec<Duration>>> {
    let mut step = checkpoint.as_mut().map_or(Ok(0), |it| resume(program, plan, it, &mut progress))?;
    if profiles {
        program.run(|rank| rank.barrier().map(|()| rank.start_profile()))?;
    }
    let (mut times, carried) = (vec![Vec::new(); progress.len()], Vec::from_iter(plan.carries.iter().map(|it| it.1)));
    loop {
        let shared = plan.clone();
        let (later, stretches) = with_each(program, progress, move |rank, it| shared.take_steps(rank, step, it))?;
        progress = later;
        times.iter_mut().zip(&stretches).for_each(|(times, stretch)| times.push(stretch.busy));
        let (pause, Some(checkpoint)) = (stretches[0].pause, &checkpoint) else { return Ok(times) };
        step = stretches[0].next_step;
        if pause == Pause::Finished {
            return Ok(times);
        }
        checkpoint.save(step, program.local_ranks()[0], &progress, &carried)?;
        ensure!(pause == Pause::Save, Preempted(step));
    }
}

/// The step to go on from.
fn resume(program: &Program, plan: &Plan, checkpoint: &mut Checkpoint, progress: &mut [Progress]) -> Result<usize> {
    let step = checkpoint.restore(program, &plan.function, progress)?;
    let writers: Vec<_> = plan.streams.writers().chain(plan.outputs.writers()).collect();
    checkpoint.journal.replay(|label, bytes| writers[label.slot].put(label.ranks[0], &label.shape, bytes))?;
    plan.saves.iter().for_each(|(_, preemption)| preemption.is_possible.store(true, Relaxed));
    // Replaying takes as long as the run has been writing, which no rank should be timed out for.
    program.job_ranks().job().all_gather("restore the checkpoint", Patience::WhileAlive, &())?;
    if step > 0 && program.local_ranks()[0] == Rank(0) {
        eprintln!("run_rank: resuming at step {step} of {}", plan.steps);
    }
    Ok(step)
}

fn identity(program: &Program, module: &Module, function: &Function, options: &Options, binding: &Binding) -> Identity {
    let carries = binding.carries.iter().map(|(result, argument)| format!("{result}:{argument}"));
    let results = binding.results.iter().zip(&function.results).map(|(source, port)| source.layout(port).to_string());
    let streams =
        options.stream_in.iter().chain(&options.stream_out).map(|it| format!("{}:{}", it.name, it.file.layout));
    Identity {
        module: module.digest(),
        function: function.name.clone(),
        ranks: program.members().len(),
        processes: program.job_ranks().job().processes(),
        wiring: carries.chain(results).chain(streams).collect::<Vec<_>>().join(" "),
    }
}

fn choose_function<'a>(module: &'a Module, options: &Options) -> Result<&'a Function> {
    let only = module.functions().next().filter(|_| module.functions().count() == 1);
    Ok(module
        .function(options.function.as_deref().or(only.map(|function| function.name.as_str())).unwrap_or("main"))?)
}

/// `None` leaves the count to the module and the launcher.
fn rank_count(job: &Job, options: &Options, module: &Module) -> Result<Option<usize>> {
    shards::refuse_text_order("--inputs", &options.inputs)?;
    shards::refuse_text_order("--outputs", &options.outputs)?;
    let sources = [
        ("--ranks", options.ranks.map(usize::from)),
        ("--inputs", shards::listed(&options.inputs)),
        ("--outputs", shards::listed(&options.outputs)),
    ];
    let mut counts = sources.into_iter().filter_map(|(flag, count)| Some((flag, count?)));
    if let Some((first, ranks)) = counts.next() {
        for (flag, count) in counts {
            ensure!(count == ranks, "{first} is for {ranks} ranks, but {flag} lists {count} files");
        }
        if let Some(needed) = module.ranks().filter(|needed| *needed != ranks && options.ranks.is_none()) {
            let name = module.name();
            bail!(
                "{name} needs {needed} ranks, but the job has {ranks}, since {first} lists {ranks}; give every process each rank's file, or a pattern with {{rank}}"
            );
        }
        return Ok(Some(ranks));
    }
    if module.ranks().is_some() {
        return Ok(None);
    }
    // Hosts that hold only their own shards count differently, and then the launcher decides.
    let found = job.all_gather("count the shard files", Patience::UntilTimeout, &shards::found(&options.inputs))?;
    Ok(Some(found[0]).filter(|count| *count > 0 && found.iter().all(|other| other == count)))
}
