//! A file of each stored format, as the release that introduced it wrote it, still opens.
//!
//! The modules are for any x86-64 CPU, unless their name says otherwise. They hold, on two ranks that each have half of `x`,
//! `step(total, x) = total + psum(x)`; from manifest version 2 on, `x` is sorted and `total` donated.

use crate::common::*;
use iree_collectives_tests::sandbox::{installed, repository};
use std::fs;

const STEPS: &str = "--arg sharded=total.npy --arg sharded=x.npy --carry 0:0 --result sharded=y.npy --steps 10";

fn stored(name: &str) -> Vec<u8> {
    fs::read(repository().join("tests/stored").join(name)).unwrap()
}

fn with_inputs() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.save("total.npy", &[Array::f32(&[100], |_| 1)]);
    sandbox.save("x.npy", &[Array::f32(&[200], |offset| offset)]);
    sandbox
}

#[track_caller]
fn assert_ten_steps(sandbox: &Sandbox, processes: usize, flags: &str) -> String {
    let outcome = sandbox.run_rank(processes, &format!("{STEPS} {flags}")).assert_success();
    assert_eq!(sandbox.load("y.npy"), [Array::f32(&[100], |offset| 1 + 10 * (2 * offset + 100))]);
    fs::remove_file(sandbox.path("y.npy")).unwrap();
    outcome.stderr
}

#[test]
fn modules_run_from_files_and_from_python() {
    let sandbox = with_inputs();
    let for_x86 = ["manifest_1.vmfb", "manifest_2.vmfb", "manifest_3.vmfb", "manifest_4.vmfb"];
    for name in if cfg!(target_arch = "x86_64") { &for_x86[..] } else { &["manifest_4_aarch64.vmfb"] } {
        sandbox.write("m.vmfb", stored(name));
        assert_ten_steps(&sandbox, 2, "");
        let call = "import iree_collectives as ic, numpy as np
print(ic.load('m.vmfb')(np.load('total.npy'), np.load('x.npy'))['total'][:2])";
        let printed = sandbox.run(sandbox.command(installed("python")).args(["-c", call])).assert_success().stdout;
        assert_eq!(printed, "[101. 103.]\n");
    }
}

#[test]
fn an_imported_module_compiles() {
    let sandbox = with_inputs();
    sandbox.compile(&String::from_utf8(stored("imported_1.mlir")).unwrap());
    assert_ten_steps(&sandbox, 0, "");
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "it belongs to a module for x86-64")]
fn a_checkpoint_resumes() {
    let sandbox = with_inputs();
    sandbox.write("m.vmfb", stored("manifest_2.vmfb"));
    for name in ["checkpoint.json", "outputs-0.records", "state-0-8.records"] {
        sandbox.write(&format!("saved/{name}"), stored(&format!("checkpoint_1/{name}")));
    }
    assert_eq!(assert_ten_steps(&sandbox, 0, "--checkpoint saved"), "run_rank: resuming at step 8 of 10\n");
}
