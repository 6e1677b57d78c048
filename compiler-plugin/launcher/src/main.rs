//! Starts the stock `iree-compile` with the collectives plugin and defaults that suit this host.

mod arguments;
mod installation;
mod surroundings;

use anyhow::{Context, Result, bail};
use arguments::{Arguments, Host};
use files::StagedFile;
use installation::Installation;
use std::{
    env, fs,
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Command, ExitCode, Stdio},
};

const USAGE: &str = "\
Compiles a StableHLO program with collectives for run_rank.

Usage: iree-collectives-compile IN -o OUT [any iree-compile flag]
       iree-collectives-compile --print-plugin-path
       iree-collectives-compile --version

By default it targets this host's CPU and keeps f64; your flags override that.
See `iree-compile --help` for the flags.";

/// Starts pages of addresses in a stripped library, which tell a user nothing.
const CRASH_REPORT: &[u8] = b"Please report issues to";

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("iree-collectives-compile: error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    surroundings::end_with_parent_if_asked()?;
    surroundings::keep_exit_statuses();
    let mut arguments = Arguments::new(env::args_os().skip(1).collect());
    if arguments.is_empty() {
        bail!("no input\n\n{USAGE}");
    }
    if arguments.has("help") || arguments.has("h") {
        println!("{USAGE}");
        return Ok(ExitCode::SUCCESS);
    }
    if arguments.has("version") {
        println!("iree-collectives-compile {}", env!("CARGO_PKG_VERSION"));
        return Ok(ExitCode::SUCCESS);
    }
    let installation = Installation::find()?;
    if arguments.has("print-plugin-path") {
        println!("{}", installation.plugin.display());
        return Ok(ExitCode::SUCCESS);
    }

    let input = arguments.input().map(Path::to_owned);
    let text_without_mark = input.as_deref().and_then(strip_byte_order_mark);
    if text_without_mark.is_some() {
        arguments.read_standard_input();
    }
    let mut command = Command::new(installation.compiler()?);
    command.env("TMPDIR", surroundings::temporary_folder()?);
    if !arguments.loads(&installation.plugin) {
        command.arg(format!("--iree-load-plugin={}", installation.plugin.display()));
    }
    let output = arguments.take_output().as_deref().map(StagedFile::create).transpose()?;
    if let Some(input) = input
        .as_deref()
        .filter(|input| output.as_ref().is_some_and(|it| files::resolve(&it.path) == files::resolve(input)))
    {
        bail!("the output would overwrite the input, {}; give it another name", input.display());
    }
    if let Some(output) = &output {
        command.stdout(output.file.try_clone()?);
    }
    if arguments.has("compile-to") {
        // Native code has none of the phases that this asks to see.
        let chosen = env::var_os("IREE_COLLECTIVES_CODEGEN").filter(|pipeline| !pipeline.is_empty());
        command.env("IREE_COLLECTIVES_CODEGEN", chosen.unwrap_or("iree".into()));
    } else if arguments.only_want_a_vmfb_on_standard_output() {
        command.env("IREE_COLLECTIVES_VMFB_TO_STDOUT", "1");
    }
    command
        .args(arguments.with_defaults(&Host { features: cpu::host_features(), has_fast_masks: cpu::has_fast_masks() }));
    let status = run_to_end(command, text_without_mark)?;
    output.filter(|_| status.success()).map(|it| files::name_all(&[&it])).transpose()?;

    if let Some(input) = input.filter(|input| !status.success() && mentions_shardy(input)) {
        let input = input.display();
        bail!("{input} is a sharded JAX program; run `iree-collectives-import {input} -o OUT.mlir` and compile that");
    }
    match status.code() {
        Some(code) => Ok(ExitCode::from(code as u8)),
        None => bail!(
            "iree-compile was ended by signal {}. Unless it was killed or ran out of memory, that is a fault of IREE's: \
             compile parts of the program to find the op, and try another element type or shape there (docs/ops.md)",
            status.signal().unwrap_or_default()
        ),
    }
}

fn run_to_end(mut command: Command, standard_input: Option<Vec<u8>>) -> Result<std::process::ExitStatus> {
    let end_with_us = || Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?);
    // SAFETY: the closure makes one system call, which is allowed between fork and exec.
    unsafe { command.pre_exec(end_with_us) };
    if standard_input.is_some() {
        command.stdin(Stdio::piped());
    }
    command.stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    if let Some((mut pipe, text)) = child.stdin.take().zip(standard_input) {
        // If the compiler stops reading, its own message says why.
        let _ = pipe.write_all(&text);
    }
    let mut messages = BufReader::new(child.stderr.take().expect("it is piped"));
    for line in messages.by_ref().split(b'\n').map_while(Result::ok).take_while(|it| !it.starts_with(CRASH_REPORT)) {
        io::stderr().write_all(&[&line[..], b"\n"].concat())?;
    }
    io::copy(&mut messages, &mut io::sink())?;
    Ok(child.wait()?)
}

/// The text of a file that starts with a byte-order mark, which MLIR's parser rejects, as plain UTF-8.
fn strip_byte_order_mark(path: &Path) -> Option<Vec<u8>> {
    let mut start = [0; 3];
    Read::read_exact(&mut fs::File::open(path).ok()?, &mut start).ok()?;
    let (encoding, _) = encoding_rs::Encoding::for_bom(&start)?;
    Some(encoding.decode(&fs::read(path).ok()?).0.into_owned().into_bytes())
}

/// IREE cannot parse the `sdy` dialect, so such input fails before the plugin can explain it.
fn mentions_shardy(path: &Path) -> bool {
    let bytes = fs::read(path).unwrap_or_default();
    let markers: &[&[u8]] =
        if bytes.starts_with(b"ML\xefR") { &[b"sdy\0"] } else { &[b"sdy.mesh", b"#sdy.", b"sdy.manual"] };
    markers.iter().any(|marker| bytes.windows(marker.len()).any(|window| window == *marker))
}
