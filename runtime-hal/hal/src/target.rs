//! The one kind of CPU that a job's code and kernels are for. Wider vectors add up in another order, so on unlike CPUs
//! a replicated value would otherwise differ between the processes.

use crate::error::{Error, Result};
use collectives::{Job, Patience, Setting};
use cpu::Level;
use serde::{Deserialize, Serialize};
use std::sync::OnceLock;

#[derive(PartialEq, Serialize, Deserialize)]
struct Offer {
    level: Level,
    /// A hash of [`cpu::describe`], unless the user has chosen the level.
    model: Option<u64>,
}

static AGREED: OnceLock<Level> = OnceLock::new();

fn chosen_level() -> Result<Option<Level>> {
    let (setting, levels) = (Setting("CPU"), Level::CHOICES.iter().copied());
    let name = setting.choose(&Vec::from_iter(["host"].into_iter().chain(levels.clone().map(Level::name))))?;
    match levels.into_iter().find(|level| level.name() == name) {
        Some(level) if level > Level::of_this_cpu() => {
            Err(Error::Invalid(format!("{setting} is '{name}', which is more than this CPU has")))
        }
        level => Ok(level),
    }
}

/// LLVM's name of the CPU to compile for, unless that is this host's own.
pub fn common_cpu() -> Result<Option<&'static str>> {
    Ok(AGREED.get().copied().or(chosen_level()?).map(Level::name))
}

/// Every process must call this.
pub(crate) fn agree(job: &Job) -> Result<()> {
    let chosen = chosen_level()?;
    let model =
        (chosen.is_none() && job.processes() > 1).then(|| xxhash_rust::xxh3::xxh3_64(cpu::describe().as_bytes()));
    let ours = Offer { level: chosen.unwrap_or_else(Level::of_this_cpu), model };
    let offers = job.all_gather("start", Patience::UntilTimeout, &ours)?;
    if let Some(level) = common_level(&offers)?.or(chosen) {
        kernels::limit_instructions(AGREED.get_or_init(|| level).instructions());
    }
    Ok(())
}

/// `None` if the CPUs are alike.
fn common_level(offers: &[Offer]) -> Result<Option<Level>> {
    let first = offers[0].level.family();
    if let Some((other, family)) = offers.iter().map(|offer| offer.level.family()).enumerate().find(|it| it.1 != first)
    {
        return Err(Error::Invalid(format!(
            "the CPU of process 0 is {first}, and that of process {other} is {family}, so their results would differ; \
             run the job on hosts of one of these kinds"
        )));
    }
    let are_alike = offers.iter().all(|offer| *offer == offers[0]);
    Ok(offers.iter().map(|offer| offer.level).min().filter(|_| !are_alike))
}

#[cfg(test)]
mod tests {
    use super::{Level::*, *};

    #[test]
    fn unlike_cpus_take_the_level_that_all_have() {
        let common = |cpus: [(Level, u64); 2]| {
            let offers = cpus.map(|(level, model)| Offer { level, model: Some(model) });
            common_level(&offers).map(|level| level.map(Level::name)).map_err(|error| error.to_string())
        };
        assert_eq!(common([(Avx512, 1), (Avx512, 1)]), Ok(None));
        assert_eq!(common([(Avx512, 1), (Avx512, 2)]), Ok(Some("x86-64-v4")));
        assert_eq!(common([(Avx512, 1), (Avx2, 2)]), Ok(Some("x86-64-v3")));
        assert_eq!(common([(Neon, 1), (Neon, 2)]), Ok(Some("generic")));
        assert!(common([(Avx2, 1), (Sse2, 2)]).unwrap_err().contains("process 1 is x86-64 without AVX2"));
        assert!(common([(Avx2, 1), (Neon, 2)]).unwrap_err().contains("process 1 is Arm"));
    }
}
