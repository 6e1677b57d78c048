//! The one kind of CPU that a job's code and kernels are for. Wider vectors add up in another order, so on unlike CPUs
//! a replicated value would otherwise differ between the processes.

use crate::{
    cpu_features::is_lacked,
    error::{Error, Result},
};
use collectives::{Job, Patience, Setting};
use kernels::InstructionSet;
use serde::{Deserialize, Serialize};
use std::{
    fs::File,
    io::{BufRead, BufReader},
    sync::{LazyLock, OnceLock},
};

/// Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Level {
    Baseline,
    Avx2,
    Avx512,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Offer {
    level: Level,
    /// A hash of [`describe_cpu`], unless the user has chosen the level.
    model: Option<u64>,
}

static AGREED: OnceLock<Level> = OnceLock::new();

impl Level {
    fn of_this_cpu() -> Self {
        let has = |features: &[&str]| !features.iter().any(|feature| is_lacked(feature));
        if !has(&["avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"]) {
            Self::Baseline
        } else if !has(&["avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"]) {
            Self::Avx2
        } else {
            Self::Avx512
        }
    }

    fn chosen() -> Result<Option<Self>> {
        let (setting, levels) = (Setting("CPU"), [Self::Avx2, Self::Avx512]);
        let name = setting.choose(&["host", Self::Avx2.name(), Self::Avx512.name()])?;
        match levels.into_iter().find(|level| level.name() == name) {
            Some(level) if level > Self::of_this_cpu() => {
                Err(Error::Invalid(format!("{setting} is '{name}', which is more than this CPU has")))
            }
            level => Ok(level),
        }
    }

    /// LLVM's.
    fn name(self) -> &'static str {
        match self {
            Self::Baseline => "x86-64",
            Self::Avx2 => "x86-64-v3",
            Self::Avx512 => "x86-64-v4",
        }
    }

    fn instructions(self) -> InstructionSet {
        match self {
            Self::Baseline => InstructionSet::Portable,
            Self::Avx2 => InstructionSet::Avx2,
            Self::Avx512 => InstructionSet::Avx512,
        }
    }
}

/// This host's model and features.
pub fn describe_cpu() -> &'static str {
    static CPU: LazyLock<String> = LazyLock::new(|| {
        let lines = File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
        let first_core = lines.map_while(std::result::Result::ok).take_while(|line| !line.is_empty());
        first_core
            .filter(|line| ["vendor_id", "cpu family", "model", "flags"].iter().any(|it| line.starts_with(it)))
            .collect()
    });
    &CPU
}

/// LLVM's name of the CPU to compile for, unless that is this host's own.
pub fn common_cpu() -> Result<Option<&'static str>> {
    Ok(AGREED.get().copied().or(Level::chosen()?).map(Level::name))
}

/// Every process must call this.
pub(crate) fn agree(job: &Job) -> Result<()> {
    let chosen = Level::chosen()?;
    let model =
        (chosen.is_none() && job.processes() > 1).then(|| xxhash_rust::xxh3::xxh3_64(describe_cpu().as_bytes()));
    let ours = Offer { level: chosen.unwrap_or_else(Level::of_this_cpu), model };
    let offers = job.all_gather("start", Patience::UntilTimeout, &ours)?;
    if let Some(level) = common_level(&offers)?.or(chosen) {
        kernels::limit_instructions(AGREED.get_or_init(|| level).instructions());
    }
    Ok(())
}

/// `None` if the CPUs are alike.
fn common_level(offers: &[Offer]) -> Result<Option<Level>> {
    let is_old = |offer: &Offer| offer.level == Level::Baseline;
    // The libraries under the kernels use FMA wherever there is any.
    if let (Some(old), Some(new)) = (offers.iter().position(is_old), offers.iter().position(|it| !is_old(it))) {
        return Err(Error::Invalid(format!(
            "the CPU of process {old} lacks AVX2, which that of process {new} has, so their results would differ; \
             run the job on hosts that all have it, or all lack it"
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
        assert!(common([(Avx2, 1), (Baseline, 2)]).unwrap_err().contains("process 1 lacks AVX2"));
    }
}
