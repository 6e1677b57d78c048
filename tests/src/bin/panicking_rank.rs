//! A user of the session API whose rank 1 panics while the others wait for it.

use hal::{Job, JobOptions, Module, Rank, Session, SessionOptions};
use std::{env, process, thread, time::Duration};

fn main() -> anyhow::Result<()> {
    let job = Job::join(JobOptions::default().backend(env::args().nth(1).unwrap_or_default().parse()?))?;
    let mut session = Session::new(&job, &Module::open("m.vmfb")?, SessionOptions::default())?;
    let outcome = session.run(|rank| if rank.rank() == Rank(1) { panic!("on purpose") } else { rank.barrier() });
    if matches!(&outcome, Err(hal::Error::Failed(failure)) if !failure.is_reporter()) {
        thread::sleep(Duration::from_secs(1));
    } else if let Err(error) = outcome {
        eprintln!("error: {error}");
    }
    process::exit(1)
}
