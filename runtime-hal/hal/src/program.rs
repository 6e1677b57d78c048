//! A module that stays loaded on some of a job's ranks.

use crate::{
    error::{Error, Result},
    local_rank::LocalRank,
    module::{Function, Module},
    options::SessionOptions,
    ranks::Ranks,
    running::{Running, or_fail},
    tensor::{Tensor, TensorMut},
    worker::RankState,
};
use collectives::{Patience, Rank};
use manifest::ElementType;
use std::{
    fmt::Display,
    sync::{Arc, mpsc},
};

/// Dropping it unloads it, and gives the memory that it used back to the system.
///
/// A program numbers its own ranks from 0. Messages about a failed job use the job's numbers.
pub struct Program {
    ranks: Ranks,
    number: u64,
    /// The job's rank for each of the program's.
    members: Vec<Rank>,
    /// The program's ranks in this process, in order.
    local: Vec<Rank>,
}

impl Program {
    /// Loads `module` on as many ranks as it or `options` asks for, else on all, spread evenly over the processes.
    pub fn load(ranks: &Ranks, module: &Module, options: SessionOptions) -> Result<Self> {
        let count = options.ranks.or(module.ranks()).unwrap_or(ranks.count());
        module.check_rank_count(count.min(ranks.count()))?;
        let each = count.div_ceil(ranks.job().processes());
        let member = |rank: usize| Rank(rank / each * ranks.local().len() + rank % each);
        Self::load_on(ranks, &Vec::from_iter((0..count).map(member)), module, options)
    }

    /// Loads `module` with `members[r]` as its rank `r`. Every process must call this, even one with no member.
    ///
    /// A module that does not fit the ranks or their CPUs, or differs between processes, leaves the job usable.
    pub fn load_on(ranks: &Ranks, members: &[Rank], module: &Module, options: SessionOptions) -> Result<Self> {
        agree(ranks, members, module)?;
        module.check_members(members, ranks.count())?;

        let (worlds, module) = (ranks.0.crew.enlist(members, module.manifest())?, module.clone());
        let number = ranks.0.number_program()?;
        let local = worlds.iter().map(|world| Rank(world.position())).collect();
        let program = Self { ranks: ranks.clone(), number, members: members.to_vec(), local };
        let load = move |state: &mut RankState, index: usize| {
            state.load(number, &module, options, worlds[index].clone()).map(|()| worlds[index].finish_invocation())
        };
        program.hand_out(load).finish()?;
        Ok(program)
    }

    /// The ranks that it is loaded on.
    pub fn job_ranks(&self) -> &Ranks {
        &self.ranks
    }

    /// The job's rank for each of the program's.
    pub fn members(&self) -> &[Rank] {
        &self.members
    }

    /// The program's ranks that this process runs, in order.
    pub fn local_ranks(&self) -> &[Rank] {
        &self.local
    }

    /// As [`LocalRank::allocate`], from outside the rank's thread.
    pub fn allocate(&self, rank: Rank, element: ElementType, shape: &[usize]) -> Result<TensorMut> {
        let member =
            self.members.get(rank.0).ok_or_else(|| Error::Invalid(format!("{rank} is not in this process")))?;
        TensorMut::new(self.ranks.0.crew.pool(*member)?, element, shape)
    }

    /// Calls a function with a list of arguments for each local rank, and gives a list of results for each.
    /// Arguments that it does not accept are refused before it runs, which leaves the job usable.
    pub fn call(&self, function: &Function, arguments: &[Vec<Tensor>]) -> Result<Vec<Vec<Tensor>>> {
        if arguments.len() != self.local.len() {
            let (given, expected) = (arguments.len(), self.local.len());
            return Err(Error::Invalid(format!("arguments were given for {given} ranks, and {expected} run here")));
        }
        arguments.iter().try_for_each(|tensors| function.check_arguments(tensors))?;
        let (function, arguments, number) = (function.clone(), arguments.to_vec(), self.number);
        self.hand_out(move |state, index| loaded(state, number)?.call(&function, &arguments[index])).finish()
    }

    /// Runs `work` on each of this process's ranks at once, and gives their values in rank order. An error from
    /// `work` ends the job.
    ///
    /// If the job fails, this returns without waiting for ranks that are still computing. That is
    /// why `work` cannot borrow.
    pub fn run<T: Send + 'static, E: Display>(
        &self,
        work: impl Fn(&mut LocalRank) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        self.start(work).finish()
    }

    /// As [`Self::run`], for a caller that has things to do meanwhile.
    pub fn start<T: Send + 'static, E: Display>(
        &self,
        work: impl Fn(&mut LocalRank) -> Result<T, E> + Send + Sync + 'static,
    ) -> Running<'_, T> {
        let number = self.number;
        self.hand_out(move |state, _| {
            work(loaded(state, number).map_err(|error| error.to_string())?).map_err(|error| format!("{error:#}"))
        })
    }

    /// `work` also gets the rank's index among the program's local ones.
    fn hand_out<T: Send + 'static, E: Display>(
        &self,
        work: impl Fn(&mut RankState, usize) -> Result<T, E> + Send + Sync + 'static,
    ) -> Running<'_, T> {
        let (shared, work, (report, finished)) = (&self.ranks.0, Arc::new(work), mpsc::channel());
        let hand_out = || {
            let mut queue = shared.queue()?;
            let switches = queue.current.replace(self.number) != Some(self.number);
            let ranks = shared.crew.local();
            let mut indices = vec![None; ranks.len()];
            for (index, rank) in self.local.iter().enumerate() {
                indices[self.members[rank.0].0 - ranks.start] = Some(index);
            }
            let works = ranks.map(Rank).zip(indices).filter(|(_, index)| switches || index.is_some());
            let works = works.map(|(rank, index)| {
                let (work, report, crew) = (work.clone(), report.clone(), shared.crew.clone());
                (rank, move |state: &mut RankState| {
                    if switches {
                        crew.begin_epoch(rank);
                    }
                    let value = index.and_then(|index| or_fail(crew.job(), rank, || work(state, index)));
                    // Whatever the work holds must be free by the time that the caller goes on.
                    drop(work);
                    index.zip(value).map(|value| report.send(value));
                })
            });
            shared.hand_out(&mut queue, works);
            Ok(finished)
        };
        Running::new(shared.crew.job().clone(), hand_out(), self.local.len())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let number = self.number;
        self.ranks.0.tell(move |state| state.unload(number));
    }
}

fn loaded(state: &mut RankState, number: u64) -> Result<&mut LocalRank> {
    state.programs.get_mut(&number).ok_or_else(|| Error::Runtime("the program did not load".into()))
}

/// Makes every process refuse what any of them would.
fn agree(ranks: &Ranks, members: &[Rank], module: &Module) -> Result<()> {
    // A peer that is still in a call, and waits for one of ours, is told at once.
    ranks.peers()?;
    let lack = module.check_cpu().err().map(|error| error.to_string());
    let ours = (module.digest(), module.name().to_owned(), members.to_vec(), lack);
    let all = ranks.job().all_gather("load the module", Patience::UntilTimeout, &ours)?;
    for (process, (digest, name, members, lack)) in all.iter().enumerate() {
        let rank = Rank(process * ranks.local().len());
        if *digest != all[0].0 {
            let first = &all[0].1;
            return Err(Error::Module(format!(
                "the ranks loaded different modules: rank 0's {first} differs from {rank}'s {name}"
            )));
        } else if *members != all[0].2 {
            return Err(Error::Invalid(format!("process 0 and process {process} want {name} on different ranks")));
        } else if let Some(lack) = lack {
            return Err(Error::Module(lack.clone()));
        }
    }
    Ok(())
}
