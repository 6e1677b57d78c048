//! Checks of the command line that need no data: the processes agree, and no output destroys what is needed.

use crate::{
    binding::{Binding, Source},
    cli::Options,
    shards, staging,
};
use anyhow::{Result, bail};
use arrays::safetensors::Archive;
use files::resolve;
use hal::{Function, Job, Patience, Rank};
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, path::Path};

/// One thing that every process must be told alike.
#[derive(Serialize, Deserialize)]
struct Setting {
    flag: String,
    value: String,
    /// Another spelling that may match instead, since processes may be in different folders.
    resolved: String,
}

/// Gives a flag's words, with its paths spelt by the function.
type Speller<'a> = &'a dyn Fn(&dyn Fn(&Path) -> String) -> Vec<String>;

fn settings(options: &Options) -> Vec<Setting> {
    let setting = |flag: &str, spell: Speller| {
        let join = |words: Vec<String>| if words.is_empty() { "none".into() } else { words.join(" ") };
        let [value, resolved] = [spell(&|it| it.display().to_string()), spell(&|it| resolve(it).display().to_string())];
        Setting { flag: flag.into(), value: join(value), resolved: join(resolved) }
    };
    let plain = |flag, words: Vec<String>| setting(flag, &|_| words.clone());
    let if_given = |flag, is_given: bool| plain(flag, Vec::from_iter(is_given.then(|| "it".into())));
    let number =
        |flag, number: Option<_>| plain(flag, Vec::from_iter(number.map(|it: std::num::NonZeroUsize| it.to_string())));
    let layouts = options
        .arguments
        .iter()
        .map(|(file, has_steps)| format!("{}{}", file.layout, if *has_steps { "(steps)" } else { "" }));
    vec![
        number("--steps", options.steps),
        number("--benchmark", options.benchmark),
        plain("--carry", options.carry.iter().map(|it| format!("{}:{}", it.result, it.argument)).collect()),
        plain("--arg", layouts.collect()),
        plain("--args", options.args.iter().map(|it| it.name.clone()).collect()),
        plain("--stream-in", options.stream_in.iter().map(|it| format!("{}:{}", it.name, it.file.layout)).collect()),
        setting("--result", &|path| {
            options.result.iter().map(|it| format!("{}={}", it.layout, path(&it.path))).collect()
        }),
        setting("--results", &|path| {
            options.results.iter().map(|it| format!("{}={}", it.name, path(&it.path))).collect()
        }),
        setting("--stream-out", &|path| {
            options
                .stream_out
                .iter()
                .map(|it| format!("{}:{}={}", it.name, it.file.layout, path(&it.file.path)))
                .collect()
        }),
        if_given("--inputs", !options.inputs.is_empty()),
        if_given("--outputs", !options.outputs.is_empty()),
        if_given("--profile", options.profile.is_some()),
        if_given("--checkpoint", options.checkpoint.is_some()),
    ]
}

pub fn check_agreement(job: &Job, options: &Options, function: &Function) -> Result<()> {
    let mut ours = settings(options);
    ours.push(Setting { flag: "--function".into(), value: function.name.clone(), resolved: function.name.clone() });
    let all = job.gather_on_first("compare its flags", Patience::UntilTimeout, &ours)?;
    for (process, theirs) in all.iter().enumerate() {
        let differ =
            |(first, other): &(&Setting, &Setting)| first.value != other.value && first.resolved != other.resolved;
        if let Some((first, other)) = ours.iter().zip(theirs).find(differ) {
            let (flag, first, other) = (&first.flag, &first.value, &other.value);
            bail!(
                "the processes were given different {flag}: process 0 has {first}, and process {process} has {other}"
            );
        }
    }
    Ok(job.all_gather("agree on its flags", Patience::UntilTimeout, &()).map(drop)?)
}

/// What a file holds. An output may replace an input only of its own kind.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Arrays,
    Tensors,
    Other,
}

pub fn check_outputs(options: &Options, binding: &Binding, ranks: usize) -> Result<()> {
    let shards_of = |list: &[_]| -> Vec<_> {
        (0..ranks).map(Rank).filter(|_| !list.is_empty()).map(|rank| (rank, shards::path_of(list, rank))).collect()
    };
    let (shards, mut outputs) = (shards_of(&options.outputs), Vec::new());
    outputs.extend(shards.iter().map(|(rank, path)| (rank.to_string(), path.as_path(), Kind::Arrays)));
    let results = binding.results.iter().enumerate().filter(|(_, source)| matches!(source, Source::Array(..)));
    outputs.extend(results.map(|(index, source)| (format!("result {index}"), source.path(), Kind::Arrays)));
    outputs
        .extend(options.results.iter().map(|it| (format!("--results {}", it.name), it.path.as_path(), Kind::Tensors)));
    outputs.extend(
        options.stream_out.iter().map(|it| (format!("stream {}", it.name), it.file.path.as_path(), Kind::Arrays)),
    );
    outputs.extend(options.profile.as_deref().map(|path| ("the profile".into(), path, Kind::Other)));
    staging::check_distinct(outputs.iter().map(|(purpose, path, _)| (purpose.clone(), *path)))?;

    let mut inputs = HashMap::new();
    let arrays = options.arguments.iter().map(|it| &it.0).chain(options.stream_in.iter().map(|it| &it.file));
    let arrays = arrays.map(|file| file.path.clone()).chain(shards_of(&options.inputs).into_iter().map(|it| it.1));
    inputs.extend(arrays.map(|path| (resolve(&path), ("an input", Kind::Arrays))));
    for path in options.args.iter().map(|named| &named.path) {
        // Where it cannot be opened, the message comes when its tensors are wanted.
        let parts = Archive::open(path).map(|it| it.files().map(resolve).collect::<Vec<_>>()).unwrap_or_default();
        let kind = if parts.iter().all(|part| *part == resolve(path)) { Kind::Tensors } else { Kind::Other };
        inputs.extend(parts.into_iter().chain([resolve(path)]).map(|part| (part, ("an input", kind))));
    }
    inputs.insert(resolve(&options.module_filepath), ("the module", Kind::Other));
    for (purpose, path, kind) in outputs.iter().filter(|(_, path, _)| path.is_file()) {
        if let Some((what, _)) = inputs.get(&resolve(path)).filter(|(_, held)| held != kind || *kind == Kind::Other) {
            bail!("{purpose} would overwrite {what}, {}; give it another name", path.display());
        }
    }
    Ok(())
}
