//! Programs that a process loads and calls without a word to the others, as JAX's may. It is for our own front ends,
//! and not a stable interface.
//!
//! A program is known by a number that its contents give, and is loaded by its first call. The processes need only make
//! the calls that they share in the same order.

use crate::{
    error::{Error, Result},
    local_rank::{LocalRank, all_gather},
    memory::Memory,
    module::Module,
    options::SessionOptions,
    ranks::Ranks,
    tensor::Tensor,
    worker::RankState,
};
use collectives::{Channel, Rank, lock};
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

/// Dropping it unloads it, after the calls that have been made.
pub struct LazyProgram {
    ranks: Ranks,
    recipe: Arc<Recipe>,
    /// For each member in this process, when it is called on the caller's thread.
    spare_states: Vec<Mutex<SpareState>>,
}

struct SpareState(RankState);

// SAFETY: every `Rc` of a state's devices is within the state, and none of IREE's objects is tied to a thread.
unsafe impl Send for SpareState {}

struct Recipe {
    number: u64,
    code: Option<(Module, SessionOptions)>,
    /// For each member in this process.
    worlds: Vec<Channel>,
    communicates: bool,
    is_common: bool,
}

/// One rank's part in a call.
pub struct RankCall<'a> {
    state: &'a mut RankState,
    recipe: &'a Recipe,
    world: &'a Channel,
}

impl LazyProgram {
    /// `members[r]` is the module's rank `r`. Collectives match only between programs with one `identity`.
    /// `moves` gives the source positions that have changed since the module was compiled.
    pub fn new(
        ranks: &Ranks,
        members: &[Rank],
        identity: u64,
        module: &Module,
        moves: &HashMap<String, String>,
        options: SessionOptions,
    ) -> Result<Self> {
        module.check_members(members, ranks.count())?;
        module.check_cpu()?;
        let communicates = members.len() > 1 && module.manifest().is_none_or(|it| !it.collectives.is_empty());
        let mut manifest = module.manifest().filter(|_| communicates).cloned();
        for collective in manifest.iter_mut().flat_map(|it| &mut it.collectives) {
            moves.get(&collective.location).inspect(|moved| collective.location.clone_from(moved));
        }
        let worlds = ranks.0.crew.enlist_as(identity, members, manifest.as_ref())?;
        Self::of(ranks, members, worlds, Some((module.clone(), options)), communicates)
    }

    /// A program without a module, whose calls use only [`RankCall::all_gather`].
    pub fn gathering(ranks: &Ranks, members: &[Rank], identity: u64) -> Result<Self> {
        Self::of(ranks, members, ranks.0.crew.enlist_as(identity, members, None)?, None, true)
    }

    fn of(
        ranks: &Ranks,
        members: &[Rank],
        worlds: Vec<Channel>,
        code: Option<(Module, SessionOptions)>,
        communicates: bool,
    ) -> Result<Self> {
        let processes: HashSet<_> = members.iter().map(|rank| rank.0 / ranks.local().len()).collect();
        let recipe = Recipe {
            number: ranks.0.number_program()?,
            code,
            worlds,
            communicates,
            is_common: communicates && processes.len() == ranks.job().processes(),
        };
        let spare_states = recipe.worlds.iter().map(|_| Mutex::new(SpareState(RankState::default()))).collect();
        Ok(Self { ranks: ranks.clone(), recipe: Arc::new(recipe), spare_states })
    }

    /// Whether its ranks wait for each other.
    pub fn communicates(&self) -> bool {
        self.recipe.communicates
    }

    /// Queues a work for each of its members in this process, and does not wait for them. The processes must give one
    /// `caller`, unless it is [`ANY_CALLER`](collectives::ANY_CALLER).
    pub fn call(&self, caller: u16, works: impl Iterator<Item = impl FnOnce(RankCall) + Send + 'static>) -> Result<()> {
        let (queue, recipe) = (&mut *self.ranks.0.queue_despite_failure()?, &self.recipe);
        let number = queue.common_calls;
        (queue.common_calls, queue.current) = (number + u64::from(recipe.is_common), None);
        let works = recipe.worlds.iter().enumerate().zip(works).map(|((index, world), work)| {
            let recipe = recipe.clone();
            (world.rank(), move |state: &mut RankState| {
                let world = &recipe.worlds[index];
                world.begin_invocation(number, caller);
                work(RankCall { state, recipe: &recipe, world });
                if recipe.is_common {
                    world.finish_invocation();
                }
            })
        });
        self.ranks.0.hand_out(queue, works);
        Ok(())
    }

    /// Does each member's work in turn, on this thread and ahead of what is queued. The program must have no
    /// collectives, and need little stack.
    pub fn call_here(&self, works: impl Iterator<Item = impl FnOnce(RankCall)>) {
        for ((state, world), work) in self.spare_states.iter().zip(&self.recipe.worlds).zip(works) {
            work(RankCall { state: &mut lock(state).0, recipe: &self.recipe, world });
        }
    }
}

impl Drop for LazyProgram {
    fn drop(&mut self) {
        let number = self.recipe.number;
        self.ranks.0.tell(move |state| state.unload(number));
    }
}

impl RankCall<'_> {
    /// Call it with [`LocalRank::call_in_turn`], and follow a failure with [`Self::give_up`].
    pub fn rank(&mut self) -> Result<&mut LocalRank> {
        let Recipe { number, code: Some((module, options)), .. } = self.recipe else {
            return Err(Error::Invalid("the program has no module".into()));
        };
        if let Some(failure) = self.world.job().failure().filter(|_| self.recipe.communicates) {
            return Err(failure.into());
        } else if !self.state.programs.contains_key(number) {
            self.state.load(*number, module, *options, self.world.clone())?;
        }
        Ok(self.state.programs.get_mut(number).expect("it has been loaded"))
    }

    pub fn memory(&self) -> Memory {
        Memory(self.world.pool().clone())
    }

    /// Every member's tensor, stacked.
    pub fn all_gather(&self, tensor: &Tensor) -> Result<Tensor> {
        all_gather(self.world, tensor)
    }

    /// Ends the job if peers may be waiting for this rank. Gives the message to show, which may be an earlier one.
    pub fn give_up(&self, reason: &str) -> String {
        if self.recipe.communicates { self.world.job().fail(reason).to_string() } else { reason.into() }
    }
}
